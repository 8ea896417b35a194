// Rust gives each thread a small alternate stack, on which it reports an overflow of the real one.
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::{process::Command, thread};

fn collatz(mut n: u64) -> u64 {
    let mut steps = 0;
    while n != 1 {
        n = if n % 2 == 0 { n / 2 } else { 3 * n + 1 };
        steps += 1;
    }
    steps
}

#[allow(unconditional_recursion)]
fn endless(outer: &[u8; 256]) -> u8 {
    let inner = unsafe { std::ptr::read_volatile(outer) };
    endless(&inner) ^ unsafe { std::ptr::read_volatile(&inner[0]) }
}

fn main() -> std::io::Result<()> {
    let workers: Vec<_> = (1..5)
        .map(|first| thread::spawn(move || (first..1_000_000).map(collatz).sum::<u64>()))
        .collect();
    for worker in workers {
        println!("{:?}", worker.join());
    }
    println!("{}", thread::spawn(|| panic!("on purpose")).join().is_err());
    println!("{:?}", Command::new("sh").args(["-c", "exit 3"]).status()?.code());

    let server = TcpListener::bind("127.0.0.1:0")?;
    TcpStream::connect(server.local_addr()?)?.write_all(b"hello")?;
    let mut text = String::new();
    server.accept()?.0.read_to_string(&mut text)?;
    println!("{text}");

    println!("{:?}", thread::spawn(|| endless(&[1; 256])).join());
    Ok(())
}
