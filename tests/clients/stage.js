// A temporary home and workspace, in which the bridge runs on the fake engine.

import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

export const REPOSITORY = path.resolve(import.meta.dirname, '../..');
export const BRIDGE = process.env.BRIDGE_UNDER_TEST ?? path.join(REPOSITORY, 'target/debug/zcode-bridge');
export const LIMIT = { timeout: 60_000 };

const root = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), 'zcode-bridge-clients-')));
process.on('exit', () => fs.rmSync(root, { recursive: true, force: true, maxRetries: 5 }));

// Clients pass their whole environment on, and some read HOME as they are imported.
const base = { PATH: process.env.PATH, HOME: root, NODE_TEST_CONTEXT: process.env.NODE_TEST_CONTEXT };
function setEnvironment(variables) {
  for (const name of Object.keys(process.env)) delete process.env[name];
  for (const [name, value] of Object.entries({ ...base, ...variables })) if (value) process.env[name] = value;
}
setEnvironment({});

export const write = (file) => ({ write: { path: file, content: 'new\n' } });

export class Stage {
  /** `rules` maps a word of a prompt to the steps that the engine plays for it. */
  constructor(rules = {}) {
    this.folder = fs.mkdtempSync(path.join(root, 'stage-'));
    this.workspace = path.join(this.folder, 'project');
    fs.mkdirSync(this.workspace);
    const turns = Object.entries({ recall: [{ say: '{history}' }], ...rules }).map(([when, steps]) => ({ when, steps }));
    setEnvironment({
      ZCODE_BRIDGE_FAKE_ENGINE: '1',
      FAKE_ZCODE_SCENARIO: this.json('scenario.json', { turns }),
      ZCODE_CLAW_STATE_DIR: path.join(this.folder, 'state'),
    });
  }

  json(name, value) {
    const file = path.join(this.folder, name);
    fs.writeFileSync(file, JSON.stringify(value));
    return file;
  }

  write(name, text) {
    fs.writeFileSync(path.join(this.workspace, name), text);
  }

  read(name) {
    const file = path.join(this.workspace, name);
    return fs.existsSync(file) ? fs.readFileSync(file, 'utf8') : null;
  }
}

export async function eventually(t, holds) {
  while (!holds()) await sleep(5, undefined, { signal: t.signal });
}
