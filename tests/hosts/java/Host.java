import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.stream.IntStream;

public class Host {
  static int recurse(int depth) {
    return recurse(depth + 1) + 1;
  }

  static long churn(int seed) {
    long sum = 0;
    for (int i = 0; i < 2_000_000; i++) {
      String text = i % 50_000 == 0 ? null : Integer.toString(i * seed);
      try {
        sum += text.hashCode();
      } catch (NullPointerException expected) {
        sum += 1;
      }
    }
    for (int i = 0; i < 50; i++) {
      try {
        recurse(0);
      } catch (StackOverflowError expected) {
        sum += 1;
      }
    }
    return sum;
  }

  public static void main(String[] arguments) throws Exception {
    System.out.println(IntStream.range(1, 7).parallel().mapToLong(Host::churn).sum());

    InetAddress loopback = InetAddress.getLoopbackAddress();
    try (var server = new ServerSocket(0, 1, loopback);
        var client = new Socket(loopback, server.getLocalPort())) {
      client.getOutputStream().write(42);
      System.out.println(server.accept().getInputStream().read());
    }

    Runtime.getRuntime().addShutdownHook(new Thread(() -> System.out.println("shutdown hook")));
    System.out.println(new ProcessBuilder("sh", "-c", "exit 3").start().waitFor());
    new ProcessBuilder("sh", "-c", "kill -TERM $PPID").start();
    Thread.sleep(60_000);
  }
}
