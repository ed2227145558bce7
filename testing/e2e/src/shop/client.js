// The same as client.py, in Node. It serves TLS if /tls is mounted. With WORKER set it serves nothing.
const { execFileSync } = require("child_process");
const { existsSync, readFileSync } = require("fs");
const http = require("http");
const https = require("https");
const net = require("net");

const { NAME, PEER, HEALTH, BESIDE = "", PASSWORD, WORKER, BLOCKING } = process.env;
const { protocol, hostname, pathname } = new URL(PEER);
const isOn = (knob) => existsSync(`/knobs/${knob}-${NAME}`);
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

const agent = new http.Agent({ keepAlive: true });
function get(host, path, library = http, options = { agent }) {
  return new Promise((resolve, reject) => {
    const done = ({ statusCode }) =>
      statusCode < 500 ? resolve() : reject(new Error(`Request failed with status code ${statusCode}`));
    library.get({ host, port: 8080, path, ...options }, (reply) => reply.resume().on("end", () => done(reply))).on("error", reject);
  });
}

// One connection, whose replies come in the order of its commands.
function redis(host) {
  const waiting = [];
  let socket;
  const send = (command) => new Promise((resolve, reject) => {
    waiting.push({ resolve, reject });
    socket.write(`${command}\r\n`);
  });
  return async (command) => {
    if (!socket || socket.destroyed) {
      socket = net.connect(8080, host).on("error", (error) => waiting.splice(0).forEach(({ reject }) => reject(error)));
      socket.on("data", (data) => {
        for (const line of `${data}`.trim().split("\r\n")) {
          const { resolve, reject } = waiting.shift();
          line.startsWith("-") ? reject(new Error(line.slice(1))) : resolve();
        }
      });
      if (PASSWORD) await send(`AUTH ${PASSWORD}`);
    }
    return send(command);
  };
}

const cache = redis(hostname);
async function ask() {
  if (BLOCKING) return execFileSync("wget", ["-qO-", `http://${hostname}:8080/work`]);
  if (protocol === "redis:") return cache("SET seen 1");
  if (protocol === "http:") return get(hostname, pathname === "/" ? "/work" : pathname);
  return get(hostname, "/work", https, { ca: readFileSync("/ca/ca.crt"), servername: "payments" });
}

let checkHasFailed = false;
async function check() {
  checkHasFailed = await ask().then(() => false, (error) => console.error(`ERROR ${error}`) ?? true);
}
if (HEALTH === "background") setInterval(check, 5000);

async function answer(request, response) {
  if (checkHasFailed) response.statusCode = 503;
  try {
    if (request.url === "/work" || !HEALTH) await ask();
    if (isOn("hang")) return;
    if (isOn("error")) throw new TypeError("currency is undefined");
  } catch (error) {
    console.error(`ERROR ${error}`);
    response.statusCode = 503;
  }
  response.end();
}

async function ship(host, port) {
  const socket = net.connect(port, host).on("error", () => {}).resume();
  while (!socket.destroyed) {
    socket.write("a line of the log\n");
    await pause(700);
  }
}

const chores = {
  watch: (host) => () => get(host, "/watch"),
  poll: (host) => () => get(host, "/poll"),
  pop: (host) => redis(host).bind(null, "BLPOP nothing 7"),
  idle: (host) => () => new Promise(() => net.connect(8080, host)),
  ship: (host) => () => ship(host, 9000),
  collector: (host) => () => ship(host, 4317),
};
for (const [kind, host] of BESIDE.split(" ").filter(Boolean).map((chore) => chore.split("="))) {
  const step = chores[kind](host);
  (async () => {
    for (;;) await step().catch(() => pause(1000));
  })();
}

process.on("SIGTERM", () => process.exit(0));
if (WORKER) {
  setInterval(ask, 1500);
} else if (existsSync("/tls")) {
  https.createServer({ cert: readFileSync("/tls/tls.crt"), key: readFileSync("/tls/tls.key") }, answer).listen(8080);
} else {
  http.createServer(answer).listen(8080);
}
