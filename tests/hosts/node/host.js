// Compiled JavaScript on workers, libuv's pool, children, a socket, a trap in WebAssembly, signals.
const { fork, spawnSync } = require("node:child_process");
const { pbkdf2 } = require("node:crypto");
const { once } = require("node:events");
const net = require("node:net");
const { promisify } = require("node:util");
const { Worker, isMainThread, parentPort } = require("node:worker_threads");

const fibonacci = (n) => (n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2));
const endless = () => endless() + 1;

// A module with one page of memory, whose function `f` loads from its argument. V8 turns the
// SIGSEGV of a load beyond the page into an exception.
const LOADER = "0061736d0100000001060160017f017f03020100050301000107050101660000" +
  "0a0901070020002802000b";

async function main() {
  const workers = [1, 2, 3].map(() => once(new Worker(__filename), "message"));
  console.log(await Promise.all(workers));
  console.log(await promisify(pbkdf2)("word", "salt", 200000, 8, "sha256"));
  console.log((await once(fork(__filename), "message"))[0]);
  console.log(spawnSync("sleep", ["60"], { timeout: 100 }).signal);

  const server = net.createServer((socket) => socket.end("hello")).listen(0, "127.0.0.1");
  await once(server, "listening");
  console.log(`${await once(net.connect(server.address().port, "127.0.0.1"), "data")}`);

  const { instance } = await WebAssembly.instantiate(Buffer.from(LOADER, "hex"));
  for (const fault of [endless, () => instance.exports.f(1 << 20)]) {
    try {
      fault();
    } catch (error) {
      console.log(error.message);
    }
  }

  for (const signal of ["SIGUSR2", "SIGURG"]) {
    const arrived = once(process, signal);
    process.kill(process.pid, signal);
    console.log(await arrived);
  }
  let strays = 0;
  process.on("SIGURG", () => strays++);
  fibonacci(35);
  setTimeout(() => {
    console.log("stray signals:", strays);
    process.exit(5);
  }, 50);
}

if (!isMainThread) parentPort.postMessage(fibonacci(35));
else if (process.send) process.send(fibonacci(30), () => process.disconnect());
else main();
