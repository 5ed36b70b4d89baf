// Shows the page that the address names, and keeps it fresh.
//
// A page is a function of its parameters, and of a way to refresh it. It gives a title, controls that stay, and load,
// whose result replaces the rest. One that is still loads only when it is asked to.

import { logOut, loggedIn, usePassword, useToken } from './api.js';
import { bucket, nodes, overview } from './cluster.js';
import { visible } from './format.js';
import { group, groups } from './groups.js';
import { el, empty, link, notice } from './parts.js';
import { records, topic, topics } from './topics.js';

const refreshEvery = 2000;
const pages = new Map(Object.entries({ '': overview, nodes, topics, topic, records, groups, group, bucket }));
const missing = () => ({ title: 'Not found', still: true, load: async () => empty('There is no such page. ', link('', {}, 'Go to the overview.')) });
const main = document.querySelector('main'), leave = document.querySelector('#leave');

// turn rises with each load, so that a slow answer never replaces a newer one.
let turn = 0, timer;

function loginForm(refusal) {
  const field = (name, attributes) => el('label', {}, name, el('input', { name, ...attributes }));
  const passwords = refusal.challenges.includes('Form'), tokens = refusal.challenges.includes('Bearer');
  const submit = event => {
    event.preventDefault();
    const given = new FormData(event.target);
    if (given.get('Token')) useToken(given.get('Token'));
    else usePassword(given.get('User') ?? '', given.get('Password') ?? '');
    open();
  };
  if (!passwords && !tokens) return notice('critical', `This node needs a client certificate: ${refusal.message}`);
  return el('form.card.login', { submit }, el('h1', {}, 'Log in'),
    loggedIn() && el('p.critical', { role: 'alert' }, refusal.message),
    passwords && [field('User', { autocomplete: 'username', autofocus: '' }), field('Password', { type: 'password', autocomplete: 'current-password' })],
    tokens && field('Token', { type: 'password', autocomplete: 'off', placeholder: passwords ? 'In place of a user' : null }),
    el('button.main', {}, 'Log in'));
}

// A refresh would drop what the user has selected, or is typing.
function isInUse(body) {
  const selection = getSelection();
  return document.hidden || (!selection.isCollapsed && body.contains(selection.anchorNode)) ||
    (body.contains(document.activeElement) && document.activeElement.matches('input, :focus-visible'));
}

function open() {
  const [, name = '', parameters] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  const trouble = el('div', { hidden: '' }), body = el('div.body', { 'aria-busy': 'true' }, el('p.faint', {}, 'Loading…'));
  const page = (pages.get(name) ?? missing)(Object.fromEntries(new URLSearchParams(parameters)), refresh);

  async function refresh() {
    if (!body.isConnected) return;
    const mine = ++turn, began = Date.now();
    clearTimeout(timer);
    const { content, failure } = await page.load().then(content => ({ content }), failure => ({ failure }));
    if (mine !== turn) return;
    if (failure?.status === 401) {
      main.replaceChildren(loginForm(failure));
      leave.hidden = true;
      logOut();
      return;
    }
    // While a node is out of reach, what it last said stays, faded.
    const stale = failure != null && (failure.status === 0 || failure.status >= 500) && !body.hasAttribute('aria-busy');
    if (!stale) body.replaceChildren(...el('div', {}, content).childNodes);
    body.classList.toggle('stale', stale);
    body.removeAttribute('aria-busy');
    trouble.replaceChildren(failure ? notice('critical', failure.message) : '',
      failure?.status === 403 ? empty(link('topics', {}, 'Topics'), ' and ', link('groups', {}, 'Groups'), ' show what you may see.') : '');
    trouble.hidden = !failure;
    // Each denial is a line in the audit log, so it is not asked for again.
    if (!page.still && failure?.status !== 403) later(Math.max(refreshEvery, 4 * (Date.now() - began)));
  }

  function later(delay) {
    timer = setTimeout(() => (isInUse(body) ? later(refreshEvery) : refresh()), Math.min(delay, 15 * refreshEvery));
  }

  for (const a of document.querySelectorAll('nav a')) a.ariaCurrent = a.hash === `#/${page.section ?? name}` ? 'page' : null;
  document.title = `${visible(page.title)} · Shadowlog`;
  leave.hidden = !loggedIn();
  main.replaceChildren(el('div.row', {}, el('h1.text', {}, visible(page.title)), page.controls), trouble, body);
  refresh();
}

leave.addEventListener('click', () => {
  logOut();
  open();
});
addEventListener('hashchange', open);
open();
