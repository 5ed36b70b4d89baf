// Plays the scene that each line of input names, and answers "ok" or what went wrong.
const assert = require('node:assert/strict');
const path = require('node:path');
const readline = require('node:readline');
const { chromium } = require('playwright-core');

const [executablePath, screenshots] = process.argv.slice(2);
const markup = `<img src=x onerror="document.title='run'"><script>document.title='run'</script>`;
let page, base, faults = [];

const see = text => page.locator('main').getByText(text).first().waitFor();
const row = (...cells) => cells.reduce((rows, hasText) => rows.filter({ hasText }), page.locator('tbody tr')).first().waitFor();
const rows = () => page.locator('tbody tr').count();
const follow = name => page.getByRole('link', { name, exact: true }).first().click();

async function shot(name) {
  if (screenshots) await page.screenshot({ path: path.join(screenshots, name + '.png') });
}

async function visit(hash) {
  await page.goto('about:blank');
  await page.goto(base + '#/' + hash);
}

async function browse(from) {
  await page.getByLabel('From an offset').fill(from);
  await page.getByRole('button', { name: 'Show' }).click();
}

async function logIn(user, password) {
  await page.getByLabel('User').fill(user);
  await page.getByLabel('Password').fill(password);
  await page.getByRole('button', { name: 'Log in' }).click();
}

const scenes = {
  async empty() {
    await visit('');
    for (const [name, text] of [['Overview', 'The cluster is healthy.'], ['Nodes', 'Hot tier'], ['Topics', 'There are no topics'], ['Groups', 'There are no groups'], ['Bucket', 'Estimated bill']]) {
      await follow(name);
      await see(text);
      await shot('empty-' + name.toLowerCase());
    }
    await visit('nowhere');
    await see('There is no such page.');
    await visit('topic?name=absent');
    await see('there is no topic "absent"');
    await visit('group?name=absent');
    await see('there is no group "absent"');
    await shot('empty-group');
  },

  async emptyTopic() {
    await visit('topics');
    await follow('orders');
    await see('12 partitions');
    await row('retention.ms', '2592000000');
    await shot('empty-topic');
    await follow('Browse records');
    await see('no committed records');
    await shot('empty-records');
  },

  async busy() {
    await visit('');
    await see(/Produced [\d.]+ [KM]iB\/s/);
    await see(/Read hot [\d.]+ [KM]iB\/s/);
    await see(/p99 [\d.]+ m?s/);
    await see('3 of 3');
    await see('The cluster is healthy.');
    await shot('busy-overview');
    await page.emulateMedia({ colorScheme: 'dark' });
    await shot('busy-overview-dark');
    await page.emulateMedia({ colorScheme: 'light' });
    await follow('Nodes');
    await row('ok', /0, 1, 2|0, 2, 1/, /[KM]iB/);
    await shot('busy-nodes');

    await follow('Topics');
    for (const tier of ['Archived only', 'Hot and archived', 'Hot only']) await page.locator(`[title^="${tier}"]`).first().waitFor();
    await shot('busy-topics');
    await follow('orders');
    await page.locator('[title^="Hot only: offsets"]').first().waitFor();
    await shot('busy-topic');
    await follow('3');
    await row('customer-', 'source: web');
    await follow('Oldest');
    await page.locator('tbody tr:first-child td:first-child', { hasText: /^0$/ }).waitFor();
    await shot('busy-records');
    await follow('Newer');
    await page.locator('tbody tr:first-child td:first-child', { hasText: /^50$/ }).waitFor();

    await follow('Groups');
    await row('billing', 'Stable', 'orders, payments');
    await row('nightly-report', 'Empty');
    await shot('busy-groups');
    await follow('billing');
    await row('biller', '/127.0.0.1', '18');
    await shot('busy-group');

    await follow('Bucket');
    await row('Storage', /[KM]iB/);
    await shot('busy-bucket');
    for (const item of ['Writes and listings', 'Reads']) {
      await page.getByLabel('Price of ' + item).fill('0');
      await page.keyboard.press('Enter');
      await row(item, '$0.00');
    }
    await page.locator('.figure', { hasText: '$0.00' }).waitFor();
  },

  async text() {
    await visit('records?topic=odd');
    await row(markup, `${markup}: ${markup}`);
    await row('binary', 'ff 00 01');
    await row('turned\\u{202e}txt.exe', 'null');
    await row('empty', 'too large to show whole', '244 KiB');
    await shot('busy-odd-records');
    await browse('2h ago');
    await page.locator('tbody tr:first-child', { hasText: 'turned' }).waitFor();
    assert.equal(await rows(), 2);
    await browse('1');
    await page.locator('tbody tr:first-child', { hasText: 'binary' }).waitFor();
    await browse('<b>soon</b>');
    await see('"<b>soon</b>" is not a position');
    await follow('Groups');
    await follow(markup + '/../#?');
    await row('odd', '3');
    assert.equal(await page.locator('h1').textContent(), markup + '/../#?');
    assert.equal(await page.locator('main img, main script, main b').count(), 0);
  },

  async schemas() {
    await visit('records?topic=typed');
    await row('Avro, schema 1', '{"name":"Ada"}', 'Protobuf, schema 2', '{"cents":150}');
    await row('JSON Schema, schema 3', `[9007199254740993,${JSON.stringify(markup)}]`);
    await row('binary', '00 00 00 00 63 ff');
    await row('Avro, schema 1', 'too large to show whole');
    assert.equal((await page.locator('tbody tr:last-child pre').textContent()).length, 64 << 10);
    assert.equal(await page.locator('main img, main script').count(), 0);
    await shot('busy-schema-records');
  },

  async replica() {
    await visit('');
    await see('Replica lag');
    await row('file://', /active|idle/);
    await shot('replica-overview');
    await follow('Topics');
    await row('orders', 'followed', /[KM]iB/);
    assert.equal(await page.locator('[title^="Hot"]').count(), 0);
    await shot('replica-topics');
    await follow('odd');
    await page.locator('[title="Archived only: offsets 0 to 3"]').waitFor();
    await follow('Browse records');
    await row('binary', 'ff 00 01');
  },

  async nodeDown() {
    await visit('topics');
    await row('orders', '12 under-replicated');
    await follow('Nodes');
    await see('Node 2 is down.');
    await row('under-replicated', '2 (behind)');
    await shot('trouble-nodes');
    await follow('Overview');
    await see('Produce latency');
    await shot('trouble-overview');
  },

  async unreachable() {
    await see('The node does not answer.');
    await page.locator('.stale').getByText('Produce latency').waitFor();
    await shot('trouble-unreachable');
  },

  async large() {
    // What keeps a page quick is that its size does not follow the cluster's.
    const isSmall = async () => assert.ok(await page.locator('main *').count() < 3000);
    await visit('');
    await see('50,000 partitions');
    await follow('Topics');
    await see('1–100 of 302');
    await isSmall();
    await page.getByLabel('Search by name').fill('WID');
    await row('wide', '49,700');
    assert.equal(await rows(), 1);
    await follow('wide');
    await see('1–100 of 49,700');
    await isSmall();
    await follow('Last');
    await see('49,601–49,700 of 49,700');
    await shot('large-topic');
    await follow('49699');
    await row('the last partition');
    await follow('Groups');
    await follow('reader');
    await page.locator('tbody tr:first-child', { hasText: '49699' }).waitFor();
    await see('1–100 of 49,700');
    await isSmall();
  },

  async guarded() {
    await visit('topics');
    await see('Log in');
    await logIn('zoë', 'a guess');
    await see('the user name or the password is wrong');
    await shot('login');
    await logIn('zoë', 'secret of zoë');
    await row('visible');
    assert.equal(await rows(), 2);
    await follow('readable');
    await follow('Browse records');
    await row('a record of readable');
    await page.evaluate(() => { location.hash = '#/records?topic=visible'; });
    await see('lacks the right');
    await follow('Overview');
    await see('User:zoë lacks the right DESCRIBE on the CLUSTER');
    await shot('denied');
    assert.equal(await page.evaluate(() => localStorage.length + sessionStorage.length + document.cookie.length), 0);
    await page.getByRole('button', { name: 'Log out' }).click();
    await logIn('admin', 'secret of admin');
    await see('The cluster is healthy.');
  },
};

(async () => {
  const browser = await chromium.launch({
    executablePath,
    // No name resolves, so the browser itself reaches nothing beyond loopback.
    args: ['--disable-gpu', '--disable-quic', '--disable-background-networking', '--disable-component-update', '--disable-sync', '--no-proxy-server',
      '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'],
  });
  page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
  page.on('pageerror', error => faults.push(error.message));
  page.on('console', message => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()));
  page.on('request', request => request.url().startsWith(base) || faults.push('a request for ' + request.url()));
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const { scene, url } = JSON.parse(line);
    try {
      if (url !== base && scene !== 'unreachable') await page.goto('about:blank');
      base = url;
      await scenes[scene]();
      assert.deepEqual(faults, []);
      console.log('ok');
    } catch (error) {
      const shown = await page.locator('main').innerText().catch(() => '');
      console.log(JSON.stringify(`${error.stack}\n${faults.join('\n')}\n${shown.slice(0, 3000)}`));
    }
  }
  await browser.close();
})();
