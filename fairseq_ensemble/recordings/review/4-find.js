// Finding whole words and phrases in the text as it stands, whatever their case and the punctuation between them.

// Each match has its items, and the text of the first one before it and of the last one after it.
function matchesOf(query) {
  const parts = query.trim().split(/\s+/).map((part) => part.replace(/[$()*+./?[\\\]^{|}]/g, "\\$&").replace(/['\u2019]/g, "['\u2019]"));
  if (!parts[0]) return [];
  const letter = UNSPACED.test(query) ? "(?!)" : "[\\p{L}\\p{N}\\p{M}]";
  const pattern = new RegExp(`(?<!${letter}['\u2019]?)${parts.join("\\p{P}* \\p{P}*")}(?!${letter}|['\u2019]t)`, "giu");
  let text = "";
  const owners = [], starts = new Map(); // the item of each character, and where each item starts
  for (const item of items.filter((one) => one.text)) {
    const previous = owners.at(-1);
    text += previous && previous.word.channel !== item.word.channel ? "\n" : item.word.attached ? "" : " ";
    starts.set(item, text.length);
    text += item.text;
    while (owners.length < text.length) owners.push(item);
  }
  return [...text.matchAll(pattern)].map(({ 0: found, index }) => {
    const matched = [...new Set(owners.slice(index, index + found.length))];
    const [head, tail] = [index - starts.get(matched[0]), index + found.length - starts.get(matched.at(-1))];
    return { found, items: matched, head, tail };
  });
}

// One action, so that one undo takes it back. A match that starts a sentence keeps its capital.
function replaceAll(query, replacement) {
  const matches = matchesOf(query), texts = {}, textOf = (item) => texts[item.id] ?? item.text;
  for (const { found, items: matched, head, tail } of matches.toReversed()) { // so that an item's earlier positions hold
    const [first, before] = [matched[0], neighbourOf(matched[0], -1)];
    const hasCapital = /^\p{Lu}/u.test(found) && !head && (!before || STOP.test(before.text));
    const text = tidied(textOf(first).slice(0, head) + (hasCapital ? capitalized(replacement) : replacement) + textOf(matched.at(-1)).slice(tail));
    const newTexts = matched.map((item) => (item === first && text !== marksOf(text) ? text : ""));
    const mended = withNeighboursMended(matched, newTexts);
    for (const [id, newText] of Object.entries(mended)) if (matched.includes(itemsById.get(id)) || !(id in texts)) texts[id] = newText;
  }
  edit(texts, matches.flatMap((match) => match.items));
  return matches.length;
}

const tidied = (text) => text.trim().replace(/\s+/g, " ");
