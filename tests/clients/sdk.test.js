// The Claude Agent SDK for TypeScript, with nothing changed but the executable's path.

import assert from 'node:assert/strict';
import path from 'node:path';
import { test } from 'node:test';

import { BRIDGE, LIMIT, Stage, write } from './stage.js';

const { createSdkMcpServer, query, tool } = await import('@anthropic-ai/claude-agent-sdk');
const { z } = await import('zod');

const open = (stage, prompt, options) =>
  query({ prompt, options: { pathToClaudeCodeExecutable: BRIDGE, cwd: stage.workspace, ...options } });
const ask = (...args) => Array.fromAsync(open(...args));
const answer = async (...args) => (await ask(...args)).at(-1);

/** A conversation of several turns on one process. */
function converse(t, stage, options) {
  const { readable, writable } = new TransformStream();
  const [writer, session] = [writable.getWriter(), open(stage, readable, options)];
  t.after(() => session.close());
  const say = (content, uuid) => writer.write({ type: 'user', message: { role: 'user', content }, parent_tool_use_id: null, uuid });
  async function until(holds) {
    for (;;) {
      const { value } = await session.next();
      if (holds(value)) return value;
    }
  }
  const result = () => until((message) => message.type === 'result');
  return { session, say, until, result, turn: (...args) => (say(...args), result()) };
}

test('a query', LIMIT, async () => {
  const messages = await ask(new Stage(), 'hello');
  assert.deepEqual(messages.map((message) => message.type), ['system', 'assistant', 'result']);
  const usage = { input_tokens: 200, cache_read_input_tokens: 800, output_tokens: 50 };
  assert.partialDeepStrictEqual(messages.at(-1), { result: 'You said: hello', usage, supervisor: { state: 'success' } });
});

test('several turns, with their settings changed and their files rewound', LIMIT, async (t) => {
  const stage = new Stage({ work: [write('a.txt'), { say: '{model}' }] });
  const { session, turn } = converse(t, stage, { systemPrompt: 'Be brief.' });
  assert.match((await turn('hello')).result, /Be brief\.\s+hello/);
  await session.setModel('glm-4.7');
  await session.setPermissionMode('acceptEdits');
  const uuid = crypto.randomUUID();
  assert.equal((await turn('work', uuid)).result, 'GLM-4.7');
  assert.equal(stage.read('a.txt'), 'new\n');
  assert.deepEqual(await session.rewindFiles(uuid), { canRewind: true, filesChanged: ['a.txt'] });
  assert.equal(stage.read('a.txt'), null);
  assert.ok((await session.getContextUsage()).totalTokens > 0);
  await assert.rejects(session.setMaxThinkingTokens(1), /Unsupported/);
});

test('partial messages', LIMIT, async () => {
  const stage = new Stage({ go: [{ think: 'Let me see.' }, { say: 'One two three.' }] });
  const deltas = (await ask(stage, 'go', { includePartialMessages: true })).map((message) => message.event?.delta ?? {});
  assert.equal(deltas.map((delta) => delta.thinking ?? '').join(''), 'Let me see.');
  assert.deepEqual(deltas.flatMap((delta) => delta.text ?? []), ['One ', 'two ', 'three.']);
});

test('a permission callback allows one call, changed, and denies another', LIMIT, async () => {
  const stage = new Stage({ go: [write('yes.txt'), write('no.txt'), { say: '{last_tool_result}' }] });
  const canUseTool = async (_name, input) =>
    path.basename(input.file_path) === 'yes.txt'
      ? { behavior: 'allow', updatedInput: { ...input, content: 'changed\n' } }
      : { behavior: 'deny', message: 'Not that one.' };
  const result = await answer(stage, 'go', { canUseTool });
  assert.match(result.result, /Not that one/);
  assert.deepEqual([stage.read('yes.txt'), stage.read('no.txt'), result.permission_denials.length], ['changed\n', null, 1]);
});

test('an interrupt is followed by a good turn', LIMIT, async (t) => {
  const chat = converse(t, new Stage({ slow: [{ say: 'One ' }, 'stall'] }), { includePartialMessages: true });
  chat.say('slow');
  await chat.until((message) => message.event?.delta?.text);
  await chat.session.interrupt();
  assert.partialDeepStrictEqual(await chat.result(), { is_error: true, terminal_reason: 'aborted_streaming' });
  assert.partialDeepStrictEqual(await chat.turn('recall'), { is_error: false, result: 'slow' });
});

test('the engine calls an in-process tool', LIMIT, async () => {
  const stage = new Stage({ go: [{ mcp: { server: 'calc', tool: 'add', input: { a: 2, b: 3 } } }, { say: '{last_tool_result}' }] });
  const add = tool('add', 'Adds', { a: z.number(), b: z.number() }, async ({ a, b }) => ({
    content: [{ type: 'text', text: `sum ${a + b}` }],
  }));
  const mcpServers = { calc: createSdkMcpServer({ name: 'calc', tools: [add] }) };
  assert.equal((await answer(stage, 'go', { mcpServers, allowedTools: ['mcp__calc__add'] })).result, 'sum 5');
});

test('resume and fork', LIMIT, async () => {
  const stage = new Stage();
  const resume = (await answer(stage, 'plum')).session_id;
  const fork = await answer(stage, 'pear', { resume, forkSession: true });
  assert.notEqual(fork.session_id, resume);
  assert.partialDeepStrictEqual(await answer(stage, 'recall', { resume }), { result: 'plum', session_id: resume });
  assert.equal((await answer(stage, 'recall', { resume: fork.session_id })).result, 'plum | pear');
});

test('a hook is refused by name', LIMIT, async () => {
  const hooks = { PreToolUse: [{ hooks: [async () => ({})] }] };
  await assert.rejects(ask(new Stage(), 'hello', { hooks }), /cannot run hooks/);
});
