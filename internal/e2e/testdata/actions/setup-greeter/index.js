const assert = require("node:assert");
const fs = require("node:fs");
const https = require("node:https");
const { pipeline } = require("node:stream/promises");

const { INPUT_VERSION, RUNNER_TOOL_CACHE, GITHUB_PATH, GITHUB_OUTPUT } = process.env;
assert(parseInt(process.versions.node) >= 20, `Node ${process.version} is too old`);

const dir = `${RUNNER_TOOL_CACHE}/greeter/${INPUT_VERSION}/${process.arch}`;
fs.mkdirSync(dir, { recursive: true });
https.get(`https://tools.test/greet?version=${INPUT_VERSION}`, async (response) => {
  assert.equal(response.statusCode, 200);
  await pipeline(response, fs.createWriteStream(`${dir}/greet`, { mode: 0o755 }));
  fs.writeFileSync(`${dir}.complete`, "");
  fs.appendFileSync(GITHUB_PATH, `${dir}\n`);
  fs.appendFileSync(GITHUB_OUTPUT, `node=${process.version}\n`);
});
