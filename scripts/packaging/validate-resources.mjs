// Validates the custom resources in a JSON array on standard input, and prints their kinds.
import { readFileSync } from "node:fs";

const packages = {
  "argoproj.io": "argo-cd",
  "cert-manager.io": "cert-manager",
  "monitoring.coreos.com": "prometheus-operator",
};

const kinds = new Set();
for (const resource of JSON.parse(readFileSync(0, "utf8"))) {
  const { apiVersion, kind } = resource;
  const name = packages[apiVersion.split("/")[0]];
  if (!name) continue;
  const models = await import(`@kubernetes-models/${name}/${apiVersion}/${kind}`);
  new models[kind](resource).validate();
  kinds.add(kind);
}
console.log([...kinds].sort().join(" "));
