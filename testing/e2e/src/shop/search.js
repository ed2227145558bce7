// The shop's search. It looks at its knobs five times a second.
const dns = require("dns/promises");
const { existsSync, readFileSync } = require("fs");
const http = require("http");

const isOn = (knob) => existsSync(`/knobs/${knob}-search`);
const hoard = [];

function compute(milliseconds) {
  const start = process.cpuUsage();
  while (process.cpuUsage(start).user < milliseconds * 1000);
}

const server = http.createServer((request, response) => {
  if (isOn("spin")) compute(500);
  if (isOn("work")) compute(100);
  if (isOn("cut")) {
    response.writeHead(500, { "Content-Length": 100 });
    return response.write("cut", () => response.socket.end());
  }
  response.statusCode = isOn("error") ? 503 : 200;
  response.end();
});

process.on("SIGTERM", () => process.exit(0));
server.listen(8080, process.env.HOST);
setInterval(() => {
  if (isOn("crash")) throw new Error("the index is damaged");
  if (isOn("lose")) readFileSync("/shop/index.json");
  if (isOn("name")) dns.lookup("cahce");
  if (isOn("leak")) hoard.push(Buffer.alloc(64 << 20, 1));
  if (isOn("close") && server.listening) server.close();
  if (!isOn("close") && !server.listening) server.listen(8080, process.env.HOST);
}, 200);
