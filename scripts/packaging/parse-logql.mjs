// Parses each line of standard input as LogQL, and prints how many there were.
import { readFileSync } from "node:fs";
import { parser } from "@grafana/lezer-logql";

const queries = readFileSync(0, "utf8").split("\n").filter(Boolean);
for (const query of queries) parser.configure({ strict: true }).parse(query);
console.log(queries.length);
