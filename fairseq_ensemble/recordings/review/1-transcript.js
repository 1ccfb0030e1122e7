// The transcript's items, and how their texts are joined. The page's scripts are run in the order of their names.
"use strict";
const find = (selector) => document.querySelector(selector);
const data = JSON.parse(find("#data").textContent);
const CLOSING_MARKS = /[\p{Terminal_Punctuation}\u2026]*$/u;
const STOP = /[\p{Sentence_Terminal}\u2026]["'\p{Pe}\p{Pf}]*$/u;
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]/u;

function element(tag, text = "") {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function timestamp(seconds) {
  const whole = new Date(Math.round(1000 * seconds)).toISOString().slice(13, 23);
  return String(Math.floor((seconds + 0.0005) / 3600)).padStart(2, "0") + whole;
}

const capitalized = (text) => text.replace(/^\p{Ll}(?!\p{Lu})/u, (letter) => letter.toUpperCase());
const tidied = (text) => text.trim().replace(/\s+/g, " ");
const hasWords = (text) => /[\p{L}\p{N}\p{S}%&#]/u.test(text);
const marksOf = (text) => text.match(CLOSING_MARKS)[0];

// An item is a word, or a gap: a span of speech that got none. Edits are kept by its id.
const doubts = new Set(data.doubts), paragraphStarts = new Set(data.paragraphs);
const words = data.record.words.map((word, id) => ({ id, word, isDoubt: doubts.has(id), opens: paragraphStarts.has(id) }));
// An alternative is offered at each of the words that it replaces.
for (const { id, word } of words) {
  for (const other of [...word.alternatives, ...word.phrase_alternatives]) {
    const replaced = words.slice(id, id + other.words);
    replaced.forEach((item) => (item.offers ??= []).push({ ...other, replaced }));
  }
}
const gaps = data.record.unheard.map((span, number) => (
  { id: `gap ${number}`, word: { text: "", channel: null, ...span, alternatives: [] }, isDoubt: true, isGap: true }
));
let offset = 0;
data.segmentSizes.forEach((size, segment) => words.slice(offset, offset += size).forEach((item) => item.segment = segment));
const items = [...words];
for (const gap of gaps) {
  let index = items.findLastIndex((item) => item.word.start <= gap.word.start) + 1;
  const isApart = (item) => item.word.channel !== gap.word.channel;
  // On a call, it waits for the end of the other speaker's paragraph.
  while (index && items[index] && !items[index].opens && isApart(items[index])) index++;
  const [before, after] = [items[index - 1], items[index]];
  gap.opens = !before || isApart(before);
  if (after && gap.opens) after.opens = isApart(after);
  gap.segment = (items.slice(0, index).findLast((item) => !isApart(item)) ?? items.find((item) => !isApart(item)))?.segment;
  items.splice(index, 0, gap);
}
items.forEach((item, index) => Object.assign(item, { index, text: item.word.text, isChecked: false }));
const itemsById = new Map(items.map((item) => [String(item.id), item]));
const isChanged = (item) => item.text !== item.word.text;

const paragraphs = [];
for (const item of items) {
  if (item.opens || !paragraphs.length) paragraphs.push([]);
  paragraphs.at(-1).push(item);
}

function joined(parts) {
  const written = parts.filter(({ text }) => text).map(({ text, word }) => (word.attached ? "" : " ") + text);
  return written.join("").trim();
}

// The nearest item that has text, before (-1) or after (1), in the same speaker's turn.
function neighbourOf(item, step) {
  for (let index = item.index + step; items[index]?.word.channel === item.word.channel; index += step) {
    if (items[index].text && items[index].word.said !== false) return items[index];
  }
}

// The new texts, by id, for a change to some adjacent items. Deleted words pass on a sentence's stop or its capital,
// and take it back when they return.
function withNeighboursMended(changed, newTexts) {
  const texts = Object.fromEntries(changed.map((item, index) => [item.id, newTexts[index]]));
  const [before, after] = [neighbourOf(changed[0], -1), neighbourOf(changed.at(-1), 1)];
  const [old, isDeleted] = [joined(changed), !newTexts.some(Boolean)];
  if (isDeleted && old) {
    const opensSentence = !before || STOP.test(before.text);
    if (opensSentence && after && /^\p{Lu}/u.test(old)) texts[after.id] = capitalized(after.text);
    if (!opensSentence && STOP.test(old)) texts[before.id] = before.text.replace(CLOSING_MARKS, marksOf(old));
  } else if (!isDeleted && !old && !changed[0].isGap) {
    const hasItsStop = before && STOP.test(newTexts.join("")) && !STOP.test(before.word.text);
    if (hasItsStop) texts[before.id] = before.text.replace(CLOSING_MARKS, marksOf(before.word.text));
    const hasItsCapital = after && /^\p{Lu}/u.test(changed[0].word.text) && /^\p{Ll}/u.test(after.word.text);
    if (hasItsCapital) texts[after.id] = after.text[0].toLowerCase() + after.text.slice(1);
  }
  return texts;
}
