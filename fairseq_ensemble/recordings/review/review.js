"use strict";
const find = (selector) => document.querySelector(selector);
const data = JSON.parse(find("#data").textContent);
const audio = find("audio"), input = find("#correction");
const CONTEXT_SECONDS = 1; // heard on each side of a doubt

function element(tag, text = "") {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function timestamp(seconds) {
  const whole = new Date(Math.round(1000 * seconds)).toISOString().slice(13, 23);
  return String(Math.floor((seconds + 0.0005) / 3600)).padStart(2, "0") + whole;
}

// An item is a word, or a span of speech that got none. Edits are kept by its id.
const doubts = new Set(data.doubts), paragraphs = new Set(data.paragraphs);
const words = data.record.words.map((word, id) => ({ id, word, isDoubt: doubts.has(id), opens: paragraphs.has(id) }));
// An alternative is offered at each of the words that it replaces.
for (const { id, word } of words) {
  for (const other of [...word.alternatives, ...word.phrase_alternatives]) {
    const replaced = words.slice(id, id + other.words);
    replaced.forEach((item) => (item.offers ??= []).push({ ...other, replaced }));
  }
}
const gaps = data.record.unheard.map((span, number) => (
  { id: `gap ${number}`, word: { text: "", ...span, alternatives: [] }, isDoubt: true, isGap: true }
));
let offset = 0;
data.segmentSizes.forEach((size, segment) => words.slice(offset, offset += size).forEach((item) => item.segment = segment));
const items = [...words];
for (const gap of gaps) {
  const before = items.findLastIndex((item) => item.word.start <= gap.word.start);
  items.splice(before + 1, 0, Object.assign(gap, { segment: items[Math.max(0, before)]?.segment }));
}

let edits = {}, selected = null, playing = null, stopAt = Infinity;
const textOf = (item) => edits[item.id] ?? item.word.text;
const isChanged = (item) => textOf(item) !== item.word.text;

function withStorage(use) {
  try {
    use(localStorage, `fairseq-ensemble review 1 ${data.key}`);
  } catch {
    find("#unsaved").hidden = false;
  }
}

function readEdits() {
  withStorage((storage, key) => Object.assign(edits, JSON.parse(storage.getItem(key))));
}

function draw(item) {
  const text = textOf(item), isChecked = item.id in edits;
  item.span.textContent = text || item.word.text || (isChecked ? "[nothing]" : "[speech without words]");
  const marks = {
    doubt: item.isDoubt, checked: isChecked, changed: isChanged(item), unsaid: item.word.said === false,
    empty: !text, deleted: !text && !item.isGap,
  };
  for (const [name, applies] of Object.entries(marks)) item.span.classList.toggle(name, Boolean(applies));
}

function drawProgress() {
  const marked = items.filter((item) => item.isDoubt);
  find("#progress").textContent = `${marked.filter((item) => item.id in edits).length} of ${marked.length} doubts checked`;
}

function drawTranscript() {
  let paragraph = null;
  for (const item of items) {
    if (item.opens || !paragraph) {
      paragraph = find("main").appendChild(Object.assign(element("p"), { dir: "auto" }));
      const channel = item.word.channel ? ` · Channel ${item.word.channel}` : "";
      paragraph.append(element("small", timestamp(item.word.start).slice(0, 8).replace(/^00:/, "") + channel));
    }
    item.span = Object.assign(element("span"), { item });
    paragraph.append(item.word.attached ? "" : " ", item.span);
    draw(item);
  }
  if (!items.length) find("main").append(element("p", "No speech was found."));
  drawProgress();
}

function alternativeButton(other, number) {
  const { replaced } = other, isOriginal = other.probability === undefined;
  const texts = replaced.map((item, index) => (isOriginal ? item.word.text : index ? "" : other.text));
  const button = Object.assign(element("button"), { type: "button", onclick: () => confirmWords(replaced, texts) });
  const about = isOriginal ? ["as it was"] : [`${Math.round(100 * other.probability)}%`, ...other.members];
  if (replaced.length > 1 && !isOriginal) about.unshift(`for \u201c${replaced.map((item) => item.word.text).join(" ")}\u201d`);
  const label = texts.filter(Boolean).join(" ") || "(nothing)";
  button.append(element("kbd", number + 1), " ", element("bdi", label), " ", element("small", about.join(" · ")));
  return button;
}

function select(item) {
  selected?.span.classList.remove("selected");
  (selected = item).span.classList.add("selected");
  find("form").hidden = false;
  input.value = textOf(item);
  const { word } = item, others = [...item.offers ?? []];
  const taken = others.find(({ text, replaced }) => replaced.every((one, index) => textOf(one) === (index ? "" : text)));
  if (isChanged(item)) others.push({ replaced: taken?.replaced ?? [item] });
  find("#about").textContent = item.isGap ? "No words were found here"
    : word.said ? `${Math.round(100 * word.confidence)}% sure` : "Not in the recording";
  find("#alternatives").replaceChildren(...others.map(alternativeButton));
}

function play(from, to = Infinity) {
  audio.currentTime = Math.max(0, from);
  stopAt = to;
  audio.play().catch(() => {}); // a later click can interrupt it
}

function goToDoubt(step) {
  const from = selected ? items.indexOf(selected) : step > 0 ? -1 : items.length;
  const ahead = step > 0 ? items.slice(from + 1) : items.slice(0, from).reverse();
  const found = ahead.find((item) => item.isDoubt) ?? items.find((item) => item.isDoubt && !(item.id in edits));
  if (!found) return selected && select(selected);
  select(found);
  found.span.scrollIntoView({ block: "center" });
  play(found.word.start - CONTEXT_SECONDS, found.word.end + CONTEXT_SECONDS);
}

function goToWord(step) {
  const found = items[selected ? items.indexOf(selected) + step : 0];
  if (!found) return;
  select(found);
  found.span.scrollIntoView({ block: "nearest" });
}

function save(text, item = selected) {
  readEdits(); // another tab may have added some
  edits[item.id] = text.trim().replace(/\s+/g, " ");
  withStorage((storage, key) => storage.setItem(key, JSON.stringify(edits)));
  draw(item);
  drawProgress();
}

function confirmWords(chosen, texts) {
  if (!selected) return;
  chosen.forEach((item, index) => save(texts[index], item));
  const isDoubt = chosen.some((item) => item.isDoubt);
  select(isDoubt ? chosen.at(-1) : selected);
  document.activeElement.blur();
  if (isDoubt) goToDoubt(1);
}

function joined(chosen) {
  const written = chosen.filter(textOf).map((item) => (item.word.attached ? "" : " ") + textOf(item));
  return written.join("").trim();
}

function asText() {
  const starts = items.flatMap((item, index) => (item.opens || !index ? [index] : []));
  const blocks = starts.map((start, number) => {
    const text = joined(items.slice(start, starts[number + 1])), { channel } = items[start].word;
    return text && (channel ? `[Channel ${channel}] ${text}` : text);
  });
  return `${blocks.filter(Boolean).join("\n\n")}\n`;
}

function inTwoLines(text) {
  if (text.length <= data.lineWidth) return [text];
  const spaces = [...text.matchAll(/ /g)].map((match) => match.index), middle = Math.floor(text.length / 2);
  const cut = spaces.sort((a, b) => Math.abs(a - middle) - Math.abs(b - middle))[0] ?? middle;
  return [text.slice(0, cut), text.slice(cut).trim()];
}

function asSrt() {
  const shown = new Set(); // a very long word can lie in two cues
  const cues = data.cues.map((cue) => {
    const cueWords = cue.positions.map((id) => words[id]), text = joined(cueWords.filter((item) => !shown.has(item)));
    cueWords.forEach((item) => shown.add(item));
    if (!cueWords.some(isChanged)) return cue;
    return { ...cue, lines: text ? inTwoLines(cue.channel ? `[Channel ${cue.channel}] ${text}` : text) : [] };
  });
  cues.push(...gaps.filter(textOf).map((gap) => ({ ...gap.word, lines: inTwoLines(textOf(gap)) })));
  return cues.filter((cue) => cue.lines.length).sort((a, b) => a.start - b.start).map((cue, number) => {
    // SRT has no escapes, so an invisible character breaks up what a player would take for markup.
    const text = cue.lines.join("\n").replace(/<|\{|--(?=>)|&(?=#?\w+;)|\\/g, "$&\u2060");
    return `${number + 1}\n${[cue.start, cue.end].map(timestamp).join(" --> ").replaceAll(".", ",")}\n${text}\n\n`;
  }).join("");
}

function wordsOf(item, isEdited) {
  const { start, end } = item.word, parts = textOf(item).split(" ").filter(Boolean);
  const phrase_alternatives = []; // edits may have moved the words that they count
  if (!(item.id in edits)) return parts.map(() => (isEdited ? { ...item.word, phrase_alternatives } : item.word));
  const timeAt = (count) => Number((start + (end - start) * count / parts.length).toFixed(3));
  return parts.map((text, index) => ({
    agreement: 0, channel: null, ...item.word, text, start: timeAt(index), end: timeAt(index + 1), confidence: 1,
    attached: Boolean(item.word.attached) && !index, alternatives: [], phrase_alternatives, said: true, checked: true,
  }));
}

function asJson() {
  const segments = data.record.segments.map((segment, number) => (
    { ...segment, text: joined(items.filter((item) => item.segment === number)) }
  ));
  const unheard = data.record.unheard.filter((_, number) => !textOf(gaps[number]));
  const isEdited = items.some(isChanged), text = isEdited ? joined(items) : data.record.text;
  const written = items.flatMap((item) => wordsOf(item, isEdited));
  return `${JSON.stringify({ ...data.record, text, words: written, segments, unheard })}\n`;
}

function download(suffix) {
  const content = { txt: asText, srt: asSrt, json: asJson }[suffix]();
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(element("a"), { href, download: `${data.name}.${suffix}` }).click();
}

const KEYS = {
  n: () => goToDoubt(1),
  p: () => goToDoubt(-1),
  k: () => confirmWords([selected], [input.value]),
  arrowright: () => goToWord(1),
  arrowleft: () => goToWord(-1),
  enter: () => { input.focus(); input.select(); },
  " ": () => (audio.paused ? play(audio.currentTime) : audio.pause()),
};

document.onkeydown = (event) => {
  const key = event.key.toLowerCase();
  if (event.target === input && key === "escape") {
    input.value = textOf(selected);
    input.blur();
  }
  const isForTheControl = event.target === input || (event.target.matches("button, audio") && [" ", "enter"].includes(key));
  if (isForTheControl || event.ctrlKey || event.metaKey || event.altKey) return;
  const act = /^[1-9]$/.test(key) ? () => find("#alternatives").children[key - 1]?.click() : KEYS[key];
  if (!act) return;
  event.preventDefault();
  act();
};
document.onclick = (event) => event.detail && event.target.closest("button")?.blur(); // so that the keys go on working
find("main").onclick = ({ target: { item } }) => {
  if (!item) return;
  select(item);
  play(item.word.start);
};
find("form").onsubmit = (event) => {
  event.preventDefault();
  confirmWords([selected], [input.value]);
};
input.onchange = () => save(input.value); // a click elsewhere must not lose what was typed
find("#next").onclick = () => goToDoubt(1);
find("#previous").onclick = () => goToDoubt(-1);
for (const button of document.querySelectorAll("[data-export]")) button.onclick = () => download(button.dataset.export);
audio.ontimeupdate = () => {
  const now = audio.currentTime;
  if (now >= stopAt) {
    stopAt = Infinity;
    audio.pause();
  }
  playing?.span.classList.remove("playing");
  (playing = items.find(({ word }) => word.start <= now && now < word.end))?.span.classList.add("playing");
};
window.onstorage = () => {
  readEdits();
  items.forEach(draw);
  drawProgress();
};

readEdits();
drawTranscript();
const sound = atob(find("#sound").textContent), bytes = new Uint8Array(sound.length);
for (let index = 0; index < sound.length; index++) bytes[index] = sound.charCodeAt(index);
audio.src = URL.createObjectURL(new Blob([bytes], { type: "audio/mpeg" }));
