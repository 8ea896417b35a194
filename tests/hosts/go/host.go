// Go preempts goroutines with SIGURG, runs handlers on its own stacks and turns SIGSEGV into a panic.
package main

// static long Spin(long n) { volatile long sum = 0; while (n--) sum += n % 7; return sum; }
import "C"

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"syscall"
	"time"
)

func dereference(pointer *int) (result any) {
	defer func() { result = recover() }()
	return *pointer
}

func main() {
	runtime.GOMAXPROCS(2)
	fmt.Println(pprof.StartCPUProfile(io.Discard))
	sums := make(chan C.long)
	for i := 0; i < 4; i++ {
		go func() { sums <- C.Spin(100_000_000) }()
	}
	fmt.Println(<-sums, <-sums, <-sums, <-sums)
	pprof.StopCPUProfile()

	// Only a signal can stop this loop for the collector.
	go func() {
		for {
		}
	}()
	for i := 0; i < 20; i++ {
		time.Sleep(10 * time.Millisecond)
		runtime.GC()
	}
	fmt.Println(dereference(nil))
	fmt.Println(exec.Command("sh", "-c", "exit 3").Run())
	fmt.Println(syscall.Setgid(os.Getgid()))

	server, _ := net.Listen("tcp", "127.0.0.1:0")
	client, _ := net.Dial("tcp", server.Addr().String())
	fmt.Fprintln(client, "hello")
	client.Close()
	accepted, _ := server.Accept()
	io.Copy(os.Stdout, accepted)

	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	syscall.Kill(os.Getpid(), syscall.SIGUSR1)
	fmt.Println(<-signals)
	os.Exit(5)
}
