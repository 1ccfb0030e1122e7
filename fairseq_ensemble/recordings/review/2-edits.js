// The user's edits, as a log of actions that is replayed in the order of time.
//
// An action is { texts, checked }, { undo } or { redo }. Each has a key of its own in the browser's storage, so two tabs
// never overwrite each other. The log is also kept in memory, so the page stays right when the storage is full.
const FIRST_FORMAT_KEY = `fairseq-ensemble review 1 ${data.key}`; // one text for each checked item
const PREFIX = `fairseq-ensemble review 2 ${data.key} `, POSITION_KEY = `${PREFIX}position`;
const TAB = Math.random().toString(36).slice(2);
const log = new Map(), unsaved = new Set();
let done = [], undone = [], newestKey = "";

function storedValue(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null;
  }
}

function store(key, value) {
  try {
    localStorage.setItem(key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

function storedKeys() {
  try {
    return Object.keys(localStorage).filter((key) => key.startsWith(PREFIX) && key !== POSITION_KEY);
  } catch {
    return []; // the user has forbidden storage
  }
}

// Brings every item up to date with all tabs' actions, and draws those that changed.
function replay() {
  for (const key of storedKeys()) if (!unsaved.has(key)) log.set(key, storedValue(key) ?? {});
  const earlier = storedValue(FIRST_FORMAT_KEY);
  if (earlier) log.set("", { texts: earlier, checked: Object.keys(earlier) });
  [done, undone] = [[], []];
  for (const key of [...log.keys()].sort()) {
    const action = log.get(newestKey = key);
    if (action.undo) undone.push(...done.splice(-1));
    else if (action.redo) done.push(...undone.splice(-1));
    else if (action.texts) [done[done.length], undone] = [action, []];
  }
  const texts = Object.assign({}, ...done.map((action) => action.texts));
  const checked = new Set(done.flatMap((action) => action.checked).map(String));
  for (const item of items) {
    const [text, isChecked] = [texts[item.id] ?? item.word.text, checked.has(String(item.id))];
    if (text !== item.text || isChecked !== item.isChecked) draw(Object.assign(item, { text, isChecked }));
  }
  drawStatus();
}

// Adds an action, or with a key replaces one. Returns its key.
function record(action, key) {
  const time = Math.max(Date.now(), parseInt(newestKey.slice(PREFIX.length)) + 1 || 0); // a clock can be set back
  log.set(key ??= `${PREFIX}${String(time).padStart(15, "0")} ${TAB}`, action);
  unsaved.add(key);
  for (const waiting of unsaved) if (store(waiting, log.get(waiting))) unsaved.delete(waiting);
  replay();
  return key;
}

// Changes texts and marks items as checked, unless that would leave nothing to undo.
function edit(texts, checked) {
  const changes = Object.entries(texts).filter(([id, text]) => itemsById.get(id).text !== text);
  if (changes.length || checked.some((item) => !item.isChecked)) {
    record({ texts: Object.fromEntries(changes), checked: checked.map((item) => item.id) });
  }
}
