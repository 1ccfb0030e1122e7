// Finding whole words and phrases in the text as it stands, whatever their case and the commas between them.

// Each match has its items, and the text of the first one before it and of the last one after it.
function matchesOf(query) {
  const parts = query.trim().split(/\s+/).map((part) => part.replace(/[$()*+./?[\\\]^{|}]/g, "\\$&").replace(/['\u2019]/g, "['\u2019]"));
  if (!parts[0]) return [];
  const letter = `(?!${UNSPACED.source})[\\p{L}\\p{N}\\p{M}]`, commas = "(?:(?!\\p{Sentence_Terminal})\\p{P})*";
  // A match is no part of a longer word, nor of a number such as 2.5 or 5:30.
  const [start, end] = [`(?<!${letter}['\u2019]?|\\d[.,:](?=\\d))`, `(?!${letter}|['\u2019]t|(?<=\\d)[.,:]\\d)`];
  const pattern = new RegExp(UNSPACED.test(query) ? parts.join(" ") : start + parts.join(`${commas} ${commas}`) + end, "giu");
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
  const matches = matchesOf(query), earlier = items.map((item) => item.text);
  // Each replacement must see those before it. They go from the end, so that positions within an item hold.
  for (const { found, items: matched, head, tail } of matches.toReversed()) {
    const [first, before] = [matched[0], neighbourOf(matched[0], -1)];
    const hasCapital = /^\p{Lu}/u.test(found) && !head && (!before || STOP.test(before.text));
    const text = tidied(first.text.slice(0, head) + (hasCapital ? capitalized(replacement) : replacement) + matched.at(-1).text.slice(tail));
    const mended = withNeighboursMended(matched, matched.map((item) => (item === first && hasWords(text) ? text : "")));
    for (const [id, newText] of Object.entries(mended)) itemsById.get(id).text = newText;
  }
  const texts = Object.fromEntries(items.map((item) => [item.id, item.text]));
  items.forEach((item, index) => (item.text = earlier[index]));
  edit(texts, matches.flatMap((match) => match.items));
  return matches.length;
}
