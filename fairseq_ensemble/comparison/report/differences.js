const CONTEXT = 5; // words on each side of a passage
const LONGEST_PASSAGE = 24; // reference words
const LONGEST_CELL = 60; // words that are shown before the user asks for more
const DRAWN_AT_ONCE = 20; // passages; more follow as the user scrolls
const PLAYED_WHOLE = 30; // seconds
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]/u;
const TAG_OF = { replace: "mark", insert: "ins", delete: "del" };

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children) made.append(child);
  return made;
}

// A transcript is read in slots: 2n holds what comes before the reference's word n, and 2n + 1 stands for that word.
function slotsOf(changes) {
  const slots = new Map();
  for (const [position, kind, word, isError] of changes) {
    const slot = 2 * position + (kind !== "insert");
    if (!slots.has(slot)) slots.set(slot, []);
    if (isError || kind !== "delete") slots.get(slot).push({ word, kind: isError ? kind : null });
  }
  return slots;
}

function wordsBetween(row, slots, start, stop) {
  const words = [];
  for (let slot = Math.max(0, start); slot < Math.min(stop, 2 * row.words.length + 1); slot++) {
    for (const word of slots.get(slot) ?? (slot % 2 ? [{ word: row.words[slot >> 1] }] : [])) words.push(word);
  }
  return words;
}

const spoken = (words) => words.filter(({ kind }) => kind !== "delete").map(({ word }) => word).join(" ");
const errorsIn = (words) => words.filter(({ kind }) => kind).length;

// Where the chosen systems differ from each other, or where a single one differs from the reference.
function transcriptPassages(row, chosen) {
  const sides = [new Map(), ...chosen.map((system) => slotsOf(row.outputs[row.outputOf[system]]))];
  const compared = chosen.length > 1 ? sides.slice(1) : sides;
  const differ = (start, stop) => {
    const first = spoken(wordsBetween(row, compared[0], start, stop));
    return compared.some((side, index) => index && spoken(wordsBetween(row, side, start, stop)) !== first);
  };
  const changed = [...new Set(sides.flatMap((side) => [...side.keys()]))].sort((a, b) => a - b);
  const spans = [];
  for (const slot of changed.filter((slot) => differ(slot, slot + 1))) {
    const last = spans.at(-1);
    if (last && slot - last[1] <= CONTEXT && slot - last[0] < 2 * LONGEST_PASSAGE) last[1] = slot + 1;
    else spans.push([slot, slot + 1]);
  }
  return spans.filter((span) => differ(...span)).map(([start, stop]) => {
    const errorsOf = (side) => errorsIn(wordsBetween(row, side, start, stop));
    const gain = errorsOf(compared[0]) - errorsOf(sides.at(-1));
    return { row, sides, start, stop, gain };
  }).filter(({ gain }) => chosen.length > 1 || gain < 0);
}

function translationPassages(row, chosen) {
  const outputs = chosen.map((system) => row.outputs[row.outputOf[system]]);
  const texts = outputs.map(([text]) => text);
  if (chosen.length > 1 ? new Set(texts).size === 1 : row.references.includes(texts[0])) return [];
  const gain = outputs.at(-1)[1] - (chosen.length > 1 ? outputs[0][1] : 0);
  return [{ row, outputs, gain, text: [row.source, ...row.references, ...texts].join("\n") }];
}

// All that a passage shows, a line for each side, both with and without the words that it missed.
function transcriptText({ row, sides, start, stop }) {
  const lines = sides.map((side) => wordsBetween(row, side, start - 2 * CONTEXT, stop + 2 * CONTEXT));
  const texts = lines.flatMap((words) => [words.map(({ word }) => word).join(" "), spoken(words)]);
  return [...new Set(texts)].join("\n");
}

function wordsCell(words, className, most = LONGEST_CELL) {
  const cell = element("td", { className, dir: "auto" });
  for (const { word, kind } of words.slice(0, most)) cell.append(kind ? element(TAG_OF[kind], {}, word) : word, UNSPACED.test(word) ? "" : " ");
  const showAll = () => cell.replaceWith(wordsCell(words, className, Infinity));
  if (words.length > most) cell.append(element("button", { className: "more", onclick: showAll }, `${words.length - most} more words`));
  return cell;
}

function transcriptLines({ row, sides, start, stop }, names) {
  const ends = [start - 2 * CONTEXT, start, stop, stop + 2 * CONTEXT];
  return sides.map((side, index) => {
    const cells = ["before", "middle", "after"].map((part, n) => wordsCell(wordsBetween(row, side, ends[n], ends[n + 1]), part));
    return element("tr", {}, element("th", {}, index ? names[index - 1] : "Reference"), ...cells);
  });
}

// For each word, whether it is in the longest common subsequence with the other text.
function sharedWith(words, others) {
  const longest = [new Uint16Array(others.length + 1)];
  for (const word of words) {
    const [above, row] = [longest.at(-1), new Uint16Array(others.length + 1)];
    others.forEach((other, j) => (row[j + 1] = word === other ? above[j] + 1 : Math.max(above[j + 1], row[j])));
    longest.push(row);
  }
  const isShared = words.map(() => false);
  for (let [i, j] = [words.length, others.length]; i && j; ) {
    if (words[i - 1] === others[j - 1]) [isShared[--i], j] = [true, j - 1];
    else if (longest[i - 1][j] >= longest[i][j - 1]) i--;
    else j--;
  }
  return isShared;
}

function translationLines({ row, outputs }, names) {
  const line = (name, parts, score = "") => {
    const cells = [element("td", { dir: "auto" }, ...parts), element("td", { className: "score" }, score)];
    return element("tr", {}, element("th", {}, name), ...cells);
  };
  const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });
  const split = (text) => Array.from(segmenter.segment(text), ({ segment }) => segment);
  const filled = (text) => split(text).filter((piece) => piece.trim());
  const compared = (outputs.length > 1 ? outputs.map(([text]) => text) : row.references.slice(0, 1)).map(filled);
  const systems = outputs.map(([text, score], index) => {
    const shared = compared.map((others) => sharedWith(filled(text), others));
    let position = -1;
    const isOwn = (piece) => piece.trim() && (position++, !shared.every((isShared) => isShared[position]));
    return line(names[index], split(text).map((piece) => (isOwn(piece) ? element("mark", {}, piece) : piece)), score.toFixed(1));
  });
  const references = row.references.map((text, index) => line(row.references.length > 1 ? `Reference ${index + 1}` : "Reference", [text]));
  return [...(row.source ? [line("Source", [row.source])] : []), ...references, ...systems];
}

// One player serves the whole page, so one clip plays at a time.
const player = document.querySelector("audio");
const playing = { button: null, until: Infinity };

function stopPlaying() {
  player.pause();
  if (playing.button) playing.button.textContent = "Play";
  playing.button = null;
}

// The seconds of a passage in its recording. Without word times, its place in the text has to tell.
function secondsOf({ row, start, stop }, step, end) {
  if (start === undefined || end - row.sound.start <= PLAYED_WHOLE) return [row.sound.start, end];
  const positions = [start / 2 - CONTEXT, stop / 2 + CONTEXT];
  if (row.times.length) return [row.times[Math.floor(positions[0] / step)] ?? row.sound.start, row.times[Math.ceil(positions[1] / step)] ?? end];
  const [first, last] = positions.map((position) => row.sound.start + ((end - row.sound.start) * position) / row.words.length);
  return [Math.max(row.sound.start, first - PLAYED_WHOLE / 3), Math.min(end, last + PLAYED_WHOLE / 3)];
}

function play(passage, step, button) {
  const [{ sound }, wasPlaying] = [passage.row, playing.button === button];
  stopPlaying();
  if (wasPlaying) return;
  Object.assign(playing, { button, until: Infinity }).button.textContent = "Stop";
  player.onloadedmetadata = () => {
    if (playing.button !== button) return;
    const [from, until] = secondsOf(passage, step, sound.end ?? player.duration);
    [player.currentTime, playing.until] = [from - sound.offset, until - sound.offset];
    player.play().catch(() => {}); // it is refused when another clip starts first
  };
  player.onerror = () => {
    stopPlaying();
    button.textContent = `Cannot play ${sound.src.startsWith("data:") ? "this" : unescape(sound.src)}`;
  };
  player.src = sound.src;
}

player.onended = stopPlaying;
player.ontimeupdate = () => player.currentTime >= playing.until && stopPlaying();

function startViewer(viewer) {
  const find = (selector) => viewer.querySelector(selector);
  const data = JSON.parse(find("script").textContent);
  const [passagesOf, linesOf] = data.metric ? [translationPassages, translationLines] : [transcriptPassages, transcriptLines];
  const normalized = new Map(Object.entries(data.normalized)), boxes = [...viewer.querySelectorAll("[type=checkbox]")];
  let [chosen, every, passages, first, undrawn] = [data.chosen, [], [], 0, []];
  const names = () => chosen.map((system) => find(`[type=checkbox][value="${system}"] + span`).textContent);
  const size = () => Number(find(".size").value);

  function show(passage) {
    const { row, start } = passage;
    const isPart = row.words?.length > 2 * LONGEST_PASSAGE;
    const caption = element("caption", {}, isPart ? `${row.id}, word ${(start >> 1) + 1} of ${row.words.length} ` : `${row.id} `);
    if (row.sound) {
      caption.append(element("button", { onclick: ({ target }) => play(passage, data.wordsBetweenTimes, target) }, "Play"));
      if (isPart && !row.times.length) caption.append(" from about there: no file has times");
    }
    return element("table", { className: data.metric ? "passage whole" : "passage" }, caption, ...linesOf(passage, names()));
  }

  const end = find(".end"), observer = new IntersectionObserver((entries) => entries.at(-1).isIntersecting && drawMore(), { rootMargin: "2000px" });

  function drawMore(count = DRAWN_AT_ONCE) {
    for (const passage of undrawn.splice(0, count)) find(".passages").append(show(passage));
    observer.unobserve(end); // so that it reports again if the end is still near
    if (undrawn.length) observer.observe(end);
  }

  function turnTo(position) {
    stopPlaying();
    first = position;
    undrawn = passages.slice(first, first + size());
    const [noun, count, last] = [data.metric ? "sentence" : "passage", passages.length.toLocaleString("en"), first + undrawn.length];
    const where = `where ${names().join(" and ")} ${chosen.length > 1 ? "differ" : "differs from the reference"}`;
    const range = undrawn.length ? `Showing ${first + 1} to ${last} of ${count} ${noun}s` : `There is no ${noun}`;
    const wanted = find("[type=search]").value.trim();
    find(".status").textContent = chosen.length ? `${range} ${where}${wanted && `, with "${wanted}"`}.` : "Choose a system.";
    find(".passages").replaceChildren();
    drawMore();
    // A disabled button would lose the focus.
    for (const button of viewer.querySelectorAll(".previous")) button.ariaDisabled = !first;
    for (const button of viewer.querySelectorAll(".next")) button.ariaDisabled = last >= passages.length;
  }

  // Scripts without spaces are searched as they are shown.
  const searchable = (text) => text.toLowerCase().replaceAll("\u2019", "'").replace(new RegExp(`(?<=${UNSPACED.source}) `, "gu"), "");

  function search() {
    const [typed, { options, value: sign }, id] = [searchable(find("[type=search]").value.trim()), find(".order"), find(".id")];
    const [last, baseline] = [names().at(-1) ?? "it", chosen.length > 1 ? ` against ${names()[0]}` : ""];
    options[1].text = `First where ${last} does best${baseline}`;
    options[2].text = `First where ${last} does worst${baseline}`;
    const trimmed = typed.split(/\s+/).map((word) => word.replace(/^[.,;:?!"()]+|[.,;:?!"()]+$/g, ""));
    const parts = [];
    for (let start = 0, stop; start < trimmed.length; start = stop) { // the longest phrase that the normaliser changes
      for (stop = trimmed.length; stop > start + 1 && !normalized.has(trimmed.slice(start, stop).join(" ")); ) stop--;
      parts.push(normalized.get(trimmed.slice(start, stop).join(" ")) ?? trimmed[start]);
    }
    const forms = [typed, parts.filter(Boolean).join(" ") || typed];
    const textOf = (passage) => (passage.searched ??= searchable(`${passage.row.id}\n${passage.text ?? transcriptText(passage)}`));
    passages = every.filter(({ row }) => !id.selectedIndex || row === data.rows[id.selectedIndex - 1]);
    passages = passages.filter((passage) => !typed || forms.some((form) => textOf(passage).includes(form)));
    passages.sort((a, b) => sign * (b.gain - a.gain));
    turnTo(0);
  }

  // The systems keep the order in which they were ticked.
  function readChoices() {
    const ticked = boxes.filter((box) => box.checked).map((box) => Number(box.value));
    chosen = [...new Set([...chosen, ...ticked])].filter((system) => ticked.includes(system));
    every = (chosen.length ? data.rows : []).flatMap((row) => passagesOf(row, chosen));
    search();
  }

  for (const box of boxes) box.onchange = readChoices;
  find("[type=search]").oninput = find(".order").onchange = find(".id").onchange = search;
  find(".size").onchange = () => turnTo(0);
  for (const button of viewer.querySelectorAll(".previous, .next")) {
    button.onclick = () => {
      if (button.ariaDisabled === "true") return;
      turnTo(Math.max(0, first + (button.matches(".next") ? size() : -size())));
      if (end.contains(button)) find(".status").scrollIntoView();
    };
  }
  readChoices();
  // On going back, a browser restores the controls after the script has run, and sends no event for that.
  addEventListener("pageshow", ({ persisted }) => persisted || setTimeout(readChoices));
  addEventListener("beforeprint", () => drawMore(Infinity));
}

document.querySelectorAll(".viewer").forEach(startViewer);
