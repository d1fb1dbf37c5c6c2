// Real Codex delegates through the MCP server. A script on loopback plays its model.

import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import path from 'node:path';
import { json } from 'node:stream/consumers';
import { test } from 'node:test';
import { promisify } from 'node:util';

import { BRIDGE, REPOSITORY, Stage, write } from './stage.js';

const CODEX = path.join(import.meta.dirname, 'node_modules/.bin/codex');

/** `script` yields tool calls, and gets back each one's result as the model would see it. */
async function exec(stage, script) {
  let [failure, calls] = [null, 0];
  const model = http.createServer(async (request, response) => {
    let item = { type: 'message', role: 'assistant', content: [{ type: 'output_text', text: 'Finished.' }] };
    try {
      const last = (await json(request)).input.findLast((entry) => entry.type === 'function_call_output')?.output;
      const { done, value } = script.next(last && JSON.parse(last.slice(last.indexOf('{'))));
      if (!done) {
        const [name, args] = value;
        item = { type: 'function_call', namespace: 'mcp__zcode', name, call_id: `call_${++calls}`, arguments: JSON.stringify(args) };
      }
    } catch (error) {
      failure = error;
    }
    response.setHeader('content-type', 'text/event-stream');
    for (const event of [
      { type: 'response.created', response: { id: 'r' } },
      { type: 'response.output_item.done', item },
      { type: 'response.completed', response: { id: 'r' } },
    ]) {
      response.write(`event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`);
    }
    response.end();
  });
  await once(model.listen(0, '127.0.0.1'), 'listening');

  const home = path.join(stage.folder, 'codex');
  fs.mkdirSync(home, { recursive: true });
  fs.writeFileSync(
    path.join(home, 'config.toml'),
    `model = "scripted"
model_provider = "loopback"
check_for_update_on_startup = false
analytics.enabled = false
features = { daemon_auto_start = false, apps = false, plugins = false }
[model_providers.loopback]
name = "loopback"
base_url = "http://127.0.0.1:${model.address().port}/v1"
wire_api = "responses"
env_key = "DUMMY_KEY"
[mcp_servers.zcode]
${fs.readFileSync(path.join(REPOSITORY, 'templates/install/codex-server.toml'), 'utf8')}
env = { ZCODE_BRIDGE_FAKE_ENGINE = "1", FAKE_ZCODE_SCENARIO = ${JSON.stringify(process.env.FAKE_ZCODE_SCENARIO)} }
`,
  );
  const env = { ...process.env, CODEX_HOME: home, DUMMY_KEY: 'dummy', PATH: `${path.dirname(BRIDGE)}:${process.env.PATH}` };
  const running = promisify(execFile)(CODEX, ['exec', '--json', '--skip-git-repo-check', 'Delegate.'], { cwd: stage.workspace, env });
  running.child.stdin.end();
  await running.finally(() => model.close());
  if (failure) throw failure;
  assert.ok(script.next().done && calls > 0, 'Codex stopped before the script did');
}

test('Codex sends, waits and reads the diff, and a second run goes on', { timeout: 120_000 }, async () => {
  const stage = new Stage({ plum: [write('a.txt'), { wait_for: '../go' }, { say: 'Wrote it.' }] });
  let session_id;

  await exec(stage, (function* () {
    const packet = { allowed_files: ['a.txt'], validation: 'test -f a.txt' };
    const sent = yield ['send', { prompt: 'The word is plum', packet, wait_seconds: 0 }];
    assert.equal(sent.status, 'running');
    ({ session_id } = sent);
    stage.write('../go', '');
    const supervisor = { state: 'success', changed_files: { added: ['a.txt'] } };
    assert.partialDeepStrictEqual(yield ['wait', { session_id }], { status: 'done', result: 'Wrote it.', supervisor });
    assert.match((yield ['diff', { session_id }]).patch, /^\+new$/m);
  })());

  await exec(stage, (function* () {
    assert.equal((yield ['sessions', {}]).sessions[0].session_id, session_id);
    const recalled = yield ['send', { prompt: 'recall', session_id }];
    assert.match(recalled.result, /The word is plum/);
    assert.partialDeepStrictEqual(recalled, { session_id, is_error: false, supervisor: { turn: 2 } });
  })());
});
