// Drawing the transcript, and what the controls and keys do.
const input = find("#correction"), marked = items.filter((item) => item.isDoubt);
let selected = null;
let isPicked = false; // the user chose the word, so every key types on it. After N or P, some keys are commands
let typing = null; // the key of the action that holds what is being typed, and its neighbours' texts
let burst = null; // commands in quick succession, which may yet prove to be the start of a typed word
let movedAt = -Infinity; // when the page last went on to a doubt by itself
const QUICK_MILLISECONDS = 500;

function draw(item) {
  item.span.textContent = item.text || item.word.text || (item.isChecked ? "[nothing]" : "[speech without words]");
  const marks = {
    doubt: item.isDoubt, checked: item.isChecked, changed: isChanged(item), unsaid: item.word.said === false,
    empty: !item.text, deleted: !item.text && !item.isGap,
  };
  for (const [name, applies] of Object.entries(marks)) item.span.classList.toggle(name, Boolean(applies));
}

function drawTranscript() {
  for (const members of paragraphs) {
    const paragraph = find("main").appendChild(Object.assign(element("p"), { dir: "auto" })), { start, channel } = members[0].word;
    paragraph.append(element("small", timestamp(start).slice(0, 8).replace(/^00:/, "") + (channel ? ` · Channel ${channel}` : "")));
    for (const item of members) {
      item.span = Object.assign(element("span"), { item });
      paragraph.append(item.word.attached ? "" : " ", item.span);
      draw(item);
    }
  }
  if (!items.length) find("main").append(element("p", "No speech was found."));
}

function drawStatus() {
  const count = marked.filter((item) => item.isChecked).length;
  find("#progress").textContent = `${count} of ${marked.length} doubts checked`;
  find("#next").textContent = count < marked.length ? "Next doubt \u2192" : "Export \u2192";
  if (count < marked.length) find(".exports").classList.remove("due");
  find("#unsaved").hidden = !unsaved.size;
  [find("#undo").disabled, find("#redo").disabled] = [!done.length, !undone.length];
  find("#keep").textContent = typing ? "Done" : "Keep";
}

function describe({ word, isGap, isDoubt, offers }) {
  if (isGap) return "No words were found here";
  if (!word.said) return "Not in the recording";
  const percent = Math.floor(100 * word.confidence);
  if (!isDoubt || percent < 96) return `${percent}% sure`;
  return offers ? "Heard in more than one way" : "From your terms or text: no model wrote it";
}

// An alternative, with any stop or capital that a deleted neighbour has passed to the words that it replaces.
function withPassedMarks(text, replaced) {
  const [first, last] = [replaced[0], replaced.at(-1)];
  if (text && last.text && marksOf(last.text) !== marksOf(last.word.text)) text = text.replace(CLOSING_MARKS, marksOf(last.text));
  return isChanged(first) && first.text === capitalized(first.word.text) ? capitalized(text) : text;
}

function alternativeButton(other, number) {
  const { replaced } = other, isOriginal = other.probability === undefined;
  const texts = replaced.map((item, index) => (isOriginal ? item.word.text : index ? "" : withPassedMarks(other.text, replaced)));
  const button = Object.assign(element("button"), { type: "button" });
  button.onclick = ({ detail }) => {
    // A second tap would land on the next doubt's alternative.
    if (detail && performance.now() - movedAt < QUICK_MILLISECONDS) movedAt = performance.now();
    else settle(replaced, texts);
  };
  const chance = other.probability < 0.01 ? "under 1%" : `${Math.round(100 * other.probability)}%`;
  const about = isOriginal ? ["as it was"] : [chance, ...other.members];
  if (replaced.length > 1 && !isOriginal) about.unshift(`for \u201c${replaced.map((item) => item.word.text).join(" ")}\u201d`);
  button.append(element("kbd", number + 1), " ", element("bdi", texts.filter(Boolean).join(" ") || "(nothing)"), " ", element("small", about.join(" · ")));
  return button;
}

function select(item, isByUser = false) {
  selected?.span.classList.remove("selected");
  (selected = item).span.classList.add("selected");
  [isPicked, typing, movedAt, input.value] = [isByUser, null, -Infinity, item.text];
  for (const control of find("form").elements) control.disabled = false;
  const others = [...item.offers ?? []];
  const taken = others.find(({ text, replaced }) => replaced.every((one, index) => one.text === (index ? "" : text)));
  if (isChanged(item)) others.push({ replaced: taken?.replaced ?? [item] });
  find("#about").textContent = describe(item);
  find("#alternatives").replaceChildren(...others.map(alternativeButton));
  document.body.classList.toggle("picked", isPicked);
  store(POSITION_KEY, item.index);
  drawStatus();
}

// Forwards it skips what is checked, and after the last doubt leads to the export. Backwards it skips none.
function goToDoubt(step) {
  const from = selected ? selected.index + step : storedValue(POSITION_KEY) ?? (step > 0 ? 0 : items.length);
  const unchecked = marked.filter((item) => !item.isChecked);
  const found = step > 0 ? unchecked.find((item) => item.index >= from) ?? unchecked[0] : marked.findLast((item) => item.index <= from);
  if (found) {
    select(found);
    found.span.scrollIntoView({ block: "center" });
    play(found.word.start - CONTEXT_SECONDS, found.word.end + CONTEXT_SECONDS);
  } else if (step > 0) {
    if (selected) select(selected);
    find("#about").textContent = "All checked. Export it above";
    find(".exports").classList.add("due");
    find("[data-export]").focus();
  }
}

function goToWord(step) {
  const found = items[selected ? selected.index + step : 0];
  if (!found) return;
  select(found, true);
  reveal(found);
}

// Marks some items as checked, with any new texts, and goes on if that settles a doubt.
function settle(chosen, texts) {
  if (!selected) return;
  const settlesDoubt = chosen.some((item) => item.isDoubt);
  edit(texts ? withNeighboursMended(chosen, texts) : {}, chosen);
  input.blur();
  select(settlesDoubt ? chosen.at(-1) : selected);
  if (!settlesDoubt) return;
  goToDoubt(1);
  movedAt = performance.now();
}

// It stays on the word, so that a second press cannot delete another.
function deleteWord() {
  if (!selected) return;
  edit(withNeighboursMended([selected], [""]), [selected]);
  select(selected);
}

function travel(direction) {
  const action = (direction === "undo" ? done : undone).at(-1);
  if (!action) return;
  record({ [direction]: true });
  input.blur();
  select(itemsById.get(String(action.checked[0])));
  reveal(selected);
}

// What is typed replaces the word, and leaves the punctuation around it. A typed comma or stop replaces the word's.
function startTyping(place = "word") {
  if (!selected) return;
  const text = selected.text || marksOf(selected.word.text);
  const end = text.search(/[\p{Terminal_Punctuation}\u2026"\p{Pe}\p{Pf}]*$/u), start = Math.min(end, text.search(/[^"\p{Ps}\p{Pi}]|$/u));
  const space = place === "after" && end && !UNSPACED.test(text) ? " " : "";
  input.value = text.slice(0, end) + space + text.slice(end);
  reveal(selected);
  input.focus();
  if (place === "word") input.setSelectionRange(start, end);
  else input.setSelectionRange(end + space.length, place === "marks" ? text.length : end + space.length);
}

// Every key is saved at once. Until the user moves on, they are all one action.
function saveTyped() {
  if (typing?.key !== newestKey) {
    const [deleted, kept] = ["", selected.word.text || "-"].map((text) => withNeighboursMended([selected], [text]));
    typing = { deleted, kept, marks: marksOf(selected.text || selected.word.text) };
  }
  let text = tidied(input.value).replace(/ (?=[,.?!]+$)/, "");
  const isDoubled = text.endsWith(typing.marks) && marksOf(text).length > typing.marks.length;
  if (isDoubled) text = text.slice(0, text.length - typing.marks.length); // a typed stop takes the place of the word's
  typing.key = record({ texts: hasWords(text) ? { ...typing.kept, [selected.id]: text } : typing.deleted, checked: [selected.id] }, typing.key);
}

function stopTyping() {
  input.blur();
  if (selected) select(selected);
}

// "knee" starts with two commands. Its "e" shows that they were typing, so they are taken back.
function typeOnWord(key) {
  const started = burst?.item && performance.now() - burst.at < QUICK_MILLISECONDS ? burst : null;
  while (started && done.length > started.actions) record({ undo: true });
  if (started) select(started.item, true);
  startTyping(!started && key === marksOf(key) ? "marks" : "word");
  if (started) input.setRangeText(started.keys, input.selectionStart, input.selectionEnd, "end");
}

function noteCommand(key) {
  if (!(performance.now() - burst?.at < QUICK_MILLISECONDS)) burst = { item: selected, actions: done.length, keys: "" };
  Object.assign(burst, { keys: burst.keys + key, at: performance.now() });
}

function search(step = 0) {
  const matches = matchesOf(find("#query").value);
  for (const span of document.querySelectorAll("main .found")) span.classList.remove("found");
  for (const item of matches.flatMap((match) => match.items)) item.span.classList.add("found");
  const index = Math.max(0, matches.findIndex((match) => match.items[0].index >= (selected?.index ?? 0) + step));
  find("#found").textContent = matches.length ? `${index + 1} of ${matches.length}` : find("#query").value && "None";
  if (!matches.length) return;
  select(matches[index].items[0]);
  reveal(selected);
}

function showFind(isShown) {
  find("#find").hidden = !isShown;
  find("#open-find").ariaExpanded = isShown;
  if (isShown) {
    find("#query").focus();
    find("#query").select();
  } else {
    find("#query").value = "";
    search();
  }
}

const KEYS = {
  arrowright: () => goToWord(1),
  arrowleft: () => goToWord(-1),
  enter: () => startTyping(),
  delete: deleteWord,
  backspace: deleteWord,
  " ": () => (audio.paused ? play(audio.currentTime) : audio.pause()),
};
const COMMANDS = { n: () => goToDoubt(1), p: () => goToDoubt(-1), k: () => settle([selected]) };
for (let number = 1; number <= 9; number++) COMMANDS[number] = () => find("#alternatives").children[number - 1]?.click();
const SHORTCUTS = { z: (event) => travel(event.shiftKey ? "redo" : "undo"), y: () => travel("redo"), f: () => showFind(true) };

document.onkeydown = (event) => {
  const key = event.key.toLowerCase(), { target } = event, isInFind = target.closest("#find");
  const isShortcut = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  let act = null;
  if (event.isComposing) return;
  if (key === "escape") act = isInFind ? () => showFind(false) : stopTyping;
  else if (isShortcut) act = isInFind && key !== "f" ? null : SHORTCUTS[key];
  else if (target.matches("input") || (target.matches("button, audio") && [" ", "enter"].includes(key))) return;
  else if (!event.altKey) act = KEYS[key] ?? (isPicked && isInView(selected) ? null : COMMANDS[key]);
  replay(); // another tab may have changed something a moment ago
  if (act) {
    event.preventDefault();
    if (act === COMMANDS[key]) noteCommand(event.key);
    else burst = null;
    act(event);
  } else if (!isShortcut && ([...key].length === 1 || ["dead", "process"].includes(key))) {
    typeOnWord(event.key); // the key then goes to the box
    burst = null;
  }
};
document.addEventListener("pointerdown", () => (burst = null));
document.addEventListener("click", replay, true);
document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur()); // so that Space goes on playing
find("main").onclick = ({ target: { item } }) => {
  if (!item) return;
  select(item, true);
  play(item.word.start);
};
input.addEventListener("pointerdown", (event) => { // a phone has no keys until the box is tapped
  const isFirstTap = event.pointerType === "touch" && document.activeElement !== input;
  input.onclick = isFirstTap ? () => startTyping() : null;
});
input.oninput = saveTyped;
find("form").onsubmit = (event) => {
  event.preventDefault();
  settle([selected]);
};
find("#query").oninput = () => search();
find("#query").addEventListener("keydown", ({ key }) => key === "Enter" && search(1));
const BUTTONS = {
  next: () => goToDoubt(1),
  previous: () => goToDoubt(-1),
  undo: () => travel("undo"),
  redo: () => travel("redo"),
  delete: deleteWord,
  insert: () => startTyping("after"),
  "open-find": () => showFind(find("#find").hidden),
  "find-next": () => search(1),
  "replace-all": () => {
    const count = replaceAll(find("#query").value, find("#replacement").value);
    search();
    if (selected) select(selected);
    find("#found").textContent = `Replaced ${count}`;
  },
};
for (const [id, act] of Object.entries(BUTTONS)) find(`#${id}`).onclick = act;
for (const button of document.querySelectorAll("[data-export]")) button.onclick = () => download(button.dataset.export);
window.onstorage = ({ key }) => {
  if (key === POSITION_KEY) return;
  replay();
  if (selected && !typing) input.value = selected.text;
};
window.onbeforeunload = (event) => (unsaved.size ? event.preventDefault() : undefined);

drawTranscript();
replay();
items[storedValue(POSITION_KEY) || -1]?.span.scrollIntoView({ block: "center" });
