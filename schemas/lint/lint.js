// Checks an AsyncAPI document with the official parser, and fails on any warning.
// Usage: node lint.js FILE

import { resolve } from "node:path";
import { DiagnosticSeverity, Parser, fromFile } from "@asyncapi/parser";

const { document, diagnostics } = await fromFile(new Parser(), resolve(process.argv[2])).parse();
const problems = diagnostics.filter(({ severity }) => severity <= DiagnosticSeverity.Warning);
for (const { path, message } of problems) {
  console.error(`${path.join(".")}: ${message}`);
}
if (!document || problems.length > 0) {
  process.exit(1);
}
for (const channel of document.channels()) {
  console.log(channel.address());
}
