// The transcript as it stands, in each format.
const labelOf = (channel) => (channel ? `[Channel ${channel}] ` : "");

function asText() {
  const blocks = paragraphs.filter(joined).map((paragraph) => labelOf(paragraph[0].word.channel) + joined(paragraph));
  return `${blocks.join("\n\n")}\n`;
}

// In columns, as subtitles.py counts them.
const widthOf = (text) => [...text.replace(/\p{M}/gu, "")].length + (text.match(/[\u2e80-\ud7a3\uff01-\uff60]/g)?.length ?? 0);

// One line, or two of nearly equal width. Nothing if two are not enough.
function linesOf(parts, channel) {
  const labelled = channel ? [{ text: labelOf(channel).trim(), word: {} }, { ...parts[0], word: {} }, ...parts.slice(1)] : parts;
  const longest = (lines) => Math.max(...lines.map(widthOf));
  if (widthOf(joined(labelled)) <= data.lineWidth) return [joined(labelled)];
  const splits = labelled.slice(1).map((_, index) => [joined(labelled.slice(0, index + 1)), joined(labelled.slice(index + 1))]);
  return splits.sort((a, b) => longest(a) - longest(b)).find((lines) => longest(lines) <= data.lineWidth);
}

// An item's words, which share its time by their lengths. One that no line can hold is broken.
function timedParts({ text, word }) {
  const piece = new RegExp(`${UNSPACED.source}[\\p{M}\\p{P}]*|(?:(?!${UNSPACED.source})\\S){1,${data.lineWidth}}`, "gu");
  const timeAt = (position) => word.start + (word.end - word.start) * position / text.length;
  return [...text.matchAll(piece)].map(({ 0: part, index }) => {
    const attached = index ? text[index - 1] !== " " : word.attached;
    return { text: part, word: { attached, start: timeAt(index), end: timeAt(index + part.length) } };
  });
}

// Cues for some edited items, within the limits that the others keep. They are shown from `start` to `end`.
function cuesFor(edited, { start, end, channel }) {
  const groups = [];
  for (const part of edited.flatMap(timedParts)) {
    const group = groups.at(-1);
    const fits = group && part.word.end - group[0].word.start <= data.cueSeconds && linesOf([...group, part], channel);
    if (fits) group.push(part);
    else groups.push([part]);
  }
  const edges = [start, ...groups.slice(1).map((group) => group[0].word.start), end];
  for (let index = 1; index < edges.length; index++) edges[index] = Math.max(edges[index], edges[index - 1] + 0.001);
  return groups.map((group, index) => (
    { channel, start: edges[index], end: Math.min(edges[index + 1], edges[index] + data.cueSeconds), lines: linesOf(group, channel) }
  ));
}

function asSrt() {
  const rewritten = new Set(); // a very long word can lie in two cues, which are then both written again
  const itemsOf = (cue) => [...new Set(cue.positions)].map((id) => words[id]);
  const edited = new Set(data.cues.map(itemsOf).filter((cueItems) => cueItems.some(isChanged)).flat());
  const cues = data.cues.flatMap((cue) => {
    if (!itemsOf(cue).some((item) => edited.has(item))) return [cue];
    const unwritten = itemsOf(cue).filter((item) => !rewritten.has(item));
    unwritten.forEach((item) => rewritten.add(item));
    return cuesFor(unwritten, cue);
  });
  cues.push(...gaps.flatMap((gap) => cuesFor([gap], gap.word)));
  return cues.sort((a, b) => a.start - b.start).map((cue, number) => {
    const next = cues[number + 1]; // a gap's cue can start while a short one is still shown
    const end = next?.channel === cue.channel && next.start > cue.start ? Math.min(cue.end, next.start) : cue.end;
    // SRT has no escapes, so an invisible character breaks up what a player would take for markup.
    const text = cue.lines.join("\n").replace(/<|\{|--(?=>)|&(?=#?\w+;)|\\/g, "$&\u2060");
    return `${number + 1}\n${[cue.start, end].map(timestamp).join(" --> ").replaceAll(".", ",")}\n${text}\n\n`;
  }).join("");
}

function wordsOf(item, isEdited) {
  const { start, end } = item.word, parts = item.text.split(" ").filter(Boolean);
  const phrase_alternatives = []; // edits may have moved the words that they count
  if (!item.isChecked) return parts.map((text) => (isEdited ? { ...item.word, text, phrase_alternatives } : item.word));
  const timeAt = (count) => Number((start + (end - start) * count / parts.length).toFixed(3));
  return parts.map((text, index) => ({
    agreement: 0, ...item.word, text, start: timeAt(index), end: timeAt(index + 1), confidence: 1,
    attached: Boolean(item.word.attached) && !index, alternatives: [], phrase_alternatives, said: item.word.said ?? true, checked: true,
  }));
}

function asJson() {
  const bySegment = data.record.segments.map(() => []);
  for (const item of items) bySegment[item.segment]?.push(item);
  const segments = data.record.segments.map((segment, number) => ({ ...segment, text: joined(bySegment[number]) }));
  for (const { word: { start, end, channel }, text } of gaps.filter((gap) => gap.text && gap.segment === undefined)) {
    segments.push({ start, end, text, score: 0, channel, language: null }); // its channel had no words at all
  }
  const unheard = data.record.unheard.filter((_, number) => !gaps[number].isChecked);
  const isEdited = items.some(isChanged), text = isEdited ? joined(items) : data.record.text;
  const written = items.flatMap((item) => wordsOf(item, isEdited));
  return `${JSON.stringify({ ...data.record, text, words: written, segments, unheard })}\n`;
}

function download(suffix) {
  const content = { txt: asText, srt: asSrt, json: asJson }[suffix]();
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(element("a"), { href, download: `${data.name}.${suffix}` }).click();
}
