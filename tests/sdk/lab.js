// A scratch HOME, workdir and daemon for one test, and the SDK's clients for it.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as OlderClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as OlderTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

export const palisade = process.env.PALISADE_TEST_BINARY;
export const REVISIONS = ["2026-07-28", "2025-11-25"];

export const installed = (name) => path.resolve("node_modules/.bin", name);

export class Lab {
  constructor(test) {
    this.top = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "palisade-")));
    this.work = path.join(this.top, "home/project");
    fs.mkdirSync(this.work, { recursive: true });
    const PATH = `${path.dirname(process.execPath)}:/usr/local/bin:/usr/bin:/bin`;
    this.env = { PATH, HOME: path.dirname(this.work), PALISADE_POLICY: path.join(this.top, "policy.toml") };
    this.endings = [];
    test.after(async () => {
      await Promise.all(this.endings.map((end) => end()));
      await this.cli("stop");
      fs.rmSync(this.top, { recursive: true });
    });
  }

  write(name, text) {
    const file = path.resolve(this.work, name);
    fs.writeFileSync(file, text);
    return file;
  }

  policy(text) {
    this.write(this.env.PALISADE_POLICY, text);
  }

  async cli(...args) {
    return (await promisify(execFile)(palisade, args, { cwd: this.work, env: this.env })).stdout;
  }

  /** Starts a program on the host, and returns it with the first line on `stream` that has `words`. */
  async start(argv, stream, words, env = {}) {
    const child = spawn(argv[0], argv.slice(1), { cwd: this.work, env: { ...this.env, ...env } });
    const ended = once(child, "exit");
    this.endings.push(() => child.kill());
    for await (const line of createInterface(child[stream])) {
      if (line.includes(words)) {
        [child.stdout, child.stderr].forEach((output) => output.resume());
        return { child, line, ended };
      }
    }
    assert.fail(`${argv} ended: ${await child.stderr.toArray()}`);
  }

  /** `client.changes` counts the changes of the tool list that it has heard of. */
  async connect(revision = REVISIONS[0]) {
    const listChanged = { tools: { debounceMs: 0, onChanged: () => client.changes++ } };
    const [Kind, Transport, options] =
      revision === REVISIONS[0]
        ? [Client, StdioClientTransport, { versionNegotiation: { mode: { pin: revision } } }]
        : [OlderClient, OlderTransport, {}];
    const client = new Kind({ name: "test", version: "1" }, { listChanged, ...options });
    client.changes = 0;
    await client.connect(new Transport({ command: palisade, args: ["mcp"], cwd: this.work, env: this.env }));
    this.endings.push(() => client.close());
    client.names = async () => (await client.listTools()).tools.map((tool) => tool.name);
    client.attempt = (name, args = {}, options = {}) =>
      client.callTool({ name, arguments: args }, ...(Kind === Client ? [options] : [undefined, options]));
    client.call = async (...call) => {
      const result = await client.attempt(...call);
      assert.ok(!result.isError, JSON.stringify(result));
      return result;
    };
    return client;
  }

  async approve() {
    const request = await eventually(() => this.cli("approvals", "--json"));
    await this.cli("approve", JSON.parse(request).id);
  }
}

export async function eventually(condition) {
  for (const deadline = Date.now() + 60_000; Date.now() < deadline; await sleep(20)) {
    const found = await condition();
    if (found) return found;
  }
  assert.fail(`never happened: ${condition}`);
}

export function assertFails(result, pattern) {
  assert.equal(result.isError, true);
  assert.match(JSON.stringify(result.content), pattern);
  assert.doesNotMatch(JSON.stringify(result), /CANARY/);
}
