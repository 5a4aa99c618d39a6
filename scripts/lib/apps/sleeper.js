// @ts-check
// A Node server whose work is to wait for the milliseconds in the query. Paths under /orders do
// that while holding one of five database connections. It listens on the port in its argument.
const http = require("node:http");
const {setTimeout: sleep} = require("node:timers/promises");

/** @type {Array<(value?: unknown) => void>} */
const waiting = [];
let connections = 5;

/** @param {number} ms */
async function query(ms) {
  if (connections-- <= 0) await new Promise(resume => waiting.push(resume));
  await sleep(ms);
  connections++;
  waiting.shift()?.();
}

http.createServer(async (request, response) => {
  const [path, ms] = String(request.url).split("?");
  await (path.startsWith("/orders") ? query : sleep)(Number(ms));
  response.end();
}).listen({port: Number(process.argv[2]), host: "127.0.0.1", backlog: 4096});
