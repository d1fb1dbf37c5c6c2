// Claw Orchestrator drives the bridge through each kind of engine that it has.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';

import { BRIDGE, LIMIT, REPOSITORY, Stage, eventually, write } from './stage.js';

const { SessionManager, nullLogger } = await import('@enderfga/claw-orchestrator');

const PRESET = { engine: 'custom', customEngine: 'zcode' };
const INLINE = {
  engine: 'custom',
  customEngine: JSON.parse(fs.readFileSync(path.join(REPOSITORY, 'templates/claw-engine.json'), 'utf8')),
};
const CLAUDE = { engine: 'claude' };
const ONE_SHOT = {
  engine: 'custom',
  customEngine: {
    name: 'zcode',
    bin: BRIDGE,
    args: { print: '-p', outputFormat: '--output-format', outputFormatValue: 'stream-json', permissionMode: '--mode' },
  },
};

/** Claw warns of each model that has no price. */
const pricingOverrides = { 'GLM-5.3': { input: 0, output: 0 }, 'zai/glm-5.3-flash': { input: 0, output: 0 } };

/** Three model steps, and two tool calls of which one fails. */
const WORK = [{ think: 'Two calls.' }, write('a.txt'), { read: 'missing.txt' }, { say: 'Wrote a.txt.' }];

async function start(t, stage, options) {
  process.env.ZCODE_CLAW_ADAPTER_BIN = BRIDGE;
  const manager = new SessionManager({ claudeBin: BRIDGE, pricingOverrides }, nullLogger);
  t.after(() => manager.shutdown());
  const name = path.basename(stage.folder);
  const open = () => manager.startSession({ name, cwd: stage.workspace, ...options });
  await open();
  return {
    manager,
    name,
    send: (prompt, sendOptions) => manager.sendMessage(name, prompt, sendOptions),
    stats: () => manager.getStatus(name).stats,
    async restart() {
      await manager.stopSession(name, { keepPersisted: true });
      await open();
    },
  };
}

function assertCounts(claw, { steps, ...counts }) {
  const tokens = { tokensIn: 200 * steps, cachedTokens: 800 * steps, tokensOut: 50 * steps };
  assert.partialDeepStrictEqual(claw.stats(), { ...counts, ...tokens });
}

for (const [title, engine] of Object.entries({ preset: PRESET, 'inline config': INLINE, 'claude engine': CLAUDE })) {
  describe(title, () => {
    test('several turns have the right text and counts', LIMIT, async (t) => {
      const stage = new Stage({ work: WORK });
      const claw = await start(t, stage, engine);

      const first = await claw.send('hello');
      assert.partialDeepStrictEqual(first, { output: 'You said: hello', error: undefined });
      assert.match(first.sessionId, /^sess_/);
      const chunks = [];
      const second = await claw.send('work', { onChunk: (chunk) => chunks.push(chunk) });
      assert.partialDeepStrictEqual(second, { output: 'Wrote a.txt.', error: undefined });
      assert.equal(chunks.join(''), 'Wrote a.txt.');
      assert.equal(stage.read('a.txt'), 'new\n');
      assert.equal((await claw.send('recall')).output, 'hello | work');

      // The claude engine counts each tool result as a turn too, as it does with Claude Code.
      const turns = engine === CLAUDE ? 5 : 3;
      assertCounts(claw, { turns, turnsSucceeded: 3, toolCalls: 2, toolErrors: 1, steps: 5 });
    });

    test('a packet rejects a turn that strays', LIMIT, async (t) => {
      const stage = new Stage({ good: [write('a.txt'), { say: 'Done.' }], stray: [{ bash: 'echo x > b.txt' }, { say: 'All good.' }] });
      const packet = { objective: 'Write a.txt', allowed_files: ['a.txt'], validation: 'test -f a.txt' };
      process.env.ZCODE_BRIDGE_PACKET = stage.json('packet.json', packet);
      const claw = await start(t, stage, { ...engine, permissionMode: 'bypassPermissions' });

      assert.partialDeepStrictEqual(await claw.send('good'), { output: 'Done.', error: undefined });
      assert.match((await claw.send('stray')).error, /^Rejected.*b\.txt/s);
      assert.equal(claw.stats().turnsSucceeded, 1);
    });

    test('a stopped session resumes with its conversation', LIMIT, async (t) => {
      const claw = await start(t, new Stage(), engine);
      const { sessionId } = await claw.send('the word is plum');
      await claw.restart();
      assert.partialDeepStrictEqual(await claw.send('recall'), { output: 'the word is plum', sessionId });
    });

    test("the reply after Claw's own time-out belongs to the new prompt", LIMIT, async (t) => {
      const stage = new Stage({ slow: [{ wait_for: '../go' }, { say: 'Late.' }] });
      const claw = await start(t, stage, engine);
      await assert.rejects(claw.send('slow', { timeout: 200 }), /Timeout/);

      const reply = claw.send('second');
      // Claw has written the prompt by now, and the bridge reads it before anything that the engine says later.
      await eventually(t, () => claw.manager.sessions.get(claw.name).session.isBusy);
      stage.write('../go', '');
      assert.equal((await reply).output, 'You said: second');
      assert.equal((await claw.send('third')).output, 'You said: third');
      assertCounts(claw, { turns: 3, steps: 3 });
    });

    test('a crash of the engine fails its turn, and the next turn remembers', LIMIT, async (t) => {
      const claw = await start(t, new Stage({ die: [{ say: 'All is well' }, { crash: { stderr: 'out of memory' } }] }), engine);
      assert.match((await claw.send('die')).error, /out of memory/);
      assert.partialDeepStrictEqual(await claw.send('recall'), { output: 'die', error: undefined });
    });

    test('a change of model and a compaction keep the conversation', LIMIT, async (t) => {
      const claw = await start(t, new Stage({ which: [{ say: '{model} after {history}' }] }), engine);
      await claw.send('hello');
      await claw.manager.switchModel(claw.name, 'zai/glm-5.3-flash');
      assert.equal((await claw.send('which')).output, 'GLM-5.3-Flash after hello');
      await claw.manager.compactSession(claw.name);
      assert.equal((await claw.send('again')).output, 'You said: again');
    });
  });
}

describe('preset', () => {
  test('a denied tool is named, with the way to allow it', LIMIT, async (t) => {
    const stage = new Stage({ build: [{ bash: 'touch built' }, { say: 'Built.' }] });
    const reply = await (await start(t, stage, PRESET)).send('build');
    assert.match(reply.output, /Bash.*ZCODE_BRIDGE_ALLOWED_TOOLS/s);
    assert.equal(reply.permissionDenials.length, 1);
    assert.equal(stage.read('built'), null);
  });

  test('a missing engine is the error of each send', LIMIT, async (t) => {
    const stage = new Stage();
    delete process.env.ZCODE_BRIDGE_FAKE_ENGINE;
    process.env.ZCODE_BIN = path.join(stage.folder, 'no-zcode');
    const claw = await start(t, stage, PRESET);
    assert.match((await claw.send('hello')).error, /no-zcode/);
    assert.match((await claw.send('again')).error, /no-zcode/);
    assertCounts(claw, { turns: 2, turnsSucceeded: 0, steps: 0 });
  });
});

describe('inline config', () => {
  test('system prompts, effort and the turn limit arrive', LIMIT, async (t) => {
    const stage = new Stage({ show: [{ say: '{level}: {prompt}' }], work: WORK });
    const options = { systemPrompt: '- Be brief.', appendSystemPrompt: 'Be kind.', effort: 'low', maxTurns: 1 };
    const claw = await start(t, stage, { ...INLINE, ...options });
    assert.match((await claw.send('show')).output, /^low: .*- Be brief\.\n\nBe kind\..*show$/s);
    assert.match((await claw.send('work')).error, /--max-turns/);
  });

  test("a read-only session, as Claw's planner asks for, writes nothing", LIMIT, async (t) => {
    const stage = new Stage({ work: [{ exit_plan: 'Write a.txt' }, ...WORK] });
    const claw = await start(t, stage, { ...INLINE, sandboxMode: 'read-only', permissionMode: 'manual' });
    assert.match((await claw.send('work')).output, /^Wrote a\.txt/);
    assert.equal(stage.read('a.txt'), null);
  });

  test("its context window is the default model's", LIMIT, async (t) => {
    const claw = await start(t, new Stage(), INLINE);
    const { event } = await claw.manager.sessions.get(claw.name).session.send('hello', { waitForComplete: true });
    assert.equal(event.modelUsage['GLM-5.3'].contextWindow, INLINE.customEngine.contextWindow);
  });
});

describe('one-shot engine', () => {
  test('each send has the right text and counts', LIMIT, async (t) => {
    const claw = await start(t, new Stage({ work: [{ say: 'Starting.' }, ...WORK] }), ONE_SHOT);
    assert.equal((await claw.send('hello')).output, 'You said: hello');
    assert.equal((await claw.send('work')).output, 'Starting.\n\nWrote a.txt.');
    assertCounts(claw, { turns: 2, turnsSucceeded: 2, toolCalls: 2, toolErrors: 1, steps: 4 });
  });

  test('a prompt may begin with a dash', LIMIT, async (t) => {
    const claw = await start(t, new Stage(), ONE_SHOT);
    assert.equal((await claw.send('- one\n- two')).output, 'You said: - one\n- two');
  });

  test('a denied tool is named', LIMIT, async (t) => {
    const claw = await start(t, new Stage({ build: [{ bash: 'touch built' }, { say: 'Built.' }] }), ONE_SHOT);
    assert.match((await claw.send('build')).output, /^Built\.\n\n\[zcode-bridge\].*Bash/s);
  });

  test('a rejected turn throws its reason', LIMIT, async (t) => {
    const stage = new Stage({ work: WORK });
    process.env.ZCODE_BRIDGE_VALIDATION = 'false';
    await assert.rejects((await start(t, stage, ONE_SHOT)).send('work'), /validation/);
  });
});
