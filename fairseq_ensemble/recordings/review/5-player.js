// Playing the sound, with the text following it.
const audio = find("audio");
const CONTEXT_SECONDS = 1; // heard on each side of a doubt
const OWN_SCROLLING_MILLISECONDS = 4000; // after the user scrolls, the text is left where it is for this long
const inTime = items.filter(({ word }) => word.said !== false).sort((a, b) => a.word.start - b.word.start);
let playing = null, excerpt = null, scrolledAt = -Infinity;

function play(from, to = Infinity) {
  excerpt = { from: Math.max(0, from), to };
  audio.currentTime = excerpt.from;
  audio.play().catch(() => {}); // a later click can interrupt it
}

// The player's own event comes only four times a second, which would skip short words.
function follow() {
  const now = audio.currentTime, current = inTime.findLast(({ word }) => word.start <= now);
  if (now >= excerpt?.to && !audio.seeking) {
    excerpt = null;
    audio.pause();
  }
  if (current !== playing) {
    playing?.span.classList.remove("playing");
    (playing = current)?.span.classList.add("playing");
    const isFree = !document.activeElement.matches("input") && performance.now() - scrolledAt > OWN_SCROLLING_MILLISECONDS;
    if (playing && isFree && !(excerpt?.to < Infinity)) reveal(playing);
  }
}

function isInView(item) {
  const [word, view] = [item.span, find("main")].map((one) => one.getBoundingClientRect());
  return word.top >= view.top && word.bottom <= view.bottom;
}

function reveal(item) {
  if (!isInView(item)) item.span.scrollIntoView({ block: "center" });
}

let frame = 0;
audio.onplay = function followEachFrame() {
  follow();
  cancelAnimationFrame(frame);
  if (!audio.paused) frame = requestAnimationFrame(followEachFrame);
};
audio.ontimeupdate = follow; // a hidden tab draws no frames
audio.onseeking = () => {
  if (Math.abs(audio.currentTime - excerpt?.from) > 0.05) excerpt = null; // the user has moved on
};
// The player would swallow the keys. One who tabs to it wants its own.
let isTabbing = false;
addEventListener("keydown", ({ key }) => (isTabbing = key === "Tab"), true);
addEventListener("keyup", () => (isTabbing = false), true);
audio.onfocus = () => isTabbing || setTimeout(() => audio.blur());
for (const type of ["wheel", "touchmove"]) find("main").addEventListener(type, () => (scrolledAt = performance.now()), { passive: true });

const sound = atob(find("#sound").textContent), bytes = new Uint8Array(sound.length);
for (let index = 0; index < sound.length; index++) bytes[index] = sound.charCodeAt(index);
audio.src = URL.createObjectURL(new Blob([bytes], { type: "audio/mpeg" }));
