// Starts the MCP server that its arguments name, makes the calls that it reads as JSON, and prints what came of them.
// It plays a user who approves a command only if that says "please".
import { readFileSync } from "node:fs";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [command, ...args] = process.argv.slice(2);
const patient = { timeout: 15 * 60 * 1000 };
const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: {} } });
client.setRequestHandler(ElicitRequestSchema, async ({ params }) =>
  params.message.includes("please") ? { action: "accept", content: {} } : { action: "decline" },
);
await client.connect(new StdioClientTransport({ command, args, env: process.env }), patient);

// Once it has listed the tools, the client checks each result against its schema.
const tools = (await client.listTools({}, patient)).tools.map((tool) => tool.name).sort();
const results = [];
for (const call of JSON.parse(readFileSync(0, "utf8"))) {
  const result = await client.callTool(call, undefined, patient);
  results.push({ failed: result.isError === true, text: result.content.map((part) => part.text).join("") });
}
await client.close();
console.log(JSON.stringify({ tools, results }));
