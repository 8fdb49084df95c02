// Starts the editor, and ties its keys and buttons to their commands.
import { addContours, COMMANDS } from "./commands.js";
import "./curve.js";
import { keyName } from "./dialogs.js";
import { $, make, tell } from "./dom.js";
import { loadList, openFirst, refreshList } from "./list.js";
import { complain, refresh, requestJson } from "./server.js";
import { frameCount, onUpdate, state, update } from "./state.js";
import "./strip.js";
import { isDragging } from "./tools.js";

const commands = () => Object.assign({}, ...Object.values(COMMANDS));
const canRun = command => command.always || (state.study && (command.can?.() ?? true));
const buttonFor = (name, ...content) => {
  const button = make("button", {}, ...content);
  button.dataset.do = name;
  return button;
};

function addStructures(structures) {
  addContours(structures);
  $("legend").append(buttonFor("contour-all", "All"), ...structures.map(({ name, label, colour }) => {
    const swatch = make("span", { className: "swatch" });
    swatch.style.color = colour;
    return buttonFor(`contour-${name}`, swatch, label);
  }));
  $("drops").append(...["lv", "rv"].map(name => buttonFor(`drop-${name}`, `Drop ${name.toUpperCase()}`)));
}

function paintButtons() {
  if (state.study && !$("legend").firstChild) addStructures(state.study.structures);
  const byName = commands();
  for (const button of document.querySelectorAll("[data-do]")) {
    const command = byName[button.dataset.do];
    button.title ||= `${command.words} (${keyName(command.keys[0])})`;
    button.disabled = !canRun(command);
    if (command.isOn && state.study) button.ariaPressed = command.isOn();
  }
  document.querySelector("[data-do=withdraw]").hidden = !state.study?.accepted;
}

let beat = null, bookmark = null;
/** Play at the heart's own rate, through the frames that have loaded. */
function keepPlaying() {
  if (Boolean(beat) === state.playing) return;
  clearInterval(beat);
  if (!state.playing) return void (beat = null);
  const times = state.study.times, step = times ? (times.at(-1) - times[0]) / (times.length - 1) : 1000 / frameCount();
  const next = () => (state.frame + 1) % frameCount();
  beat = setInterval(() => state.study && state.pixels[next()] && update({ frame: next() }), step);
}

/** A reload comes back to the same study, slice and frame. */
function keepPlace() {
  clearTimeout(bookmark);
  const { study, slice, frame } = state;
  if (study) bookmark = setTimeout(() => history.replaceState(null, "", `/${location.search}#${study.id},${slice},${frame}`), 100);
}

document.addEventListener("click", event => {
  const button = event.target.closest("button, summary, [type=checkbox]");
  if (event.detail && !$("dialog").open) button?.blur();  // so that Space plays, and does not press it again
  commands()[button?.dataset.do]?.run();
});

document.addEventListener("keydown", event => {
  const pressesControl = ["Enter", " "].includes(event.key) && event.target.matches("button, summary, input");
  const slides = event.target.type === "range" && event.key.startsWith("Arrow");
  if (event.target === $("filter") || slides || $("dialog").open || pressesControl) return;
  const isArrow = event.key.startsWith("Arrow"), isCommand = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  // By Shift itself, so that Caps Lock never turns going to ED into choosing it.
  const letter = /^[a-z]$/i.test(event.key) ? event.key[event.shiftKey ? "toUpperCase" : "toLowerCase"]() : event.key;
  const key = `${isCommand ? "Ctrl+" : ""}${event.altKey && (isArrow || /^[a-z]$/i.test(letter)) ? "Alt+" : ""}${event.shiftKey && isArrow ? "Shift+" : ""}${letter}`;
  const command = Object.values(commands()).find(each => each.keys.includes(key));
  if (!command) return;
  event.preventDefault();
  if (canRun(command) && (command.repeats || !event.repeat) && (command.whileDragging || !isDragging())) command.run();
});

addEventListener("resize", () => update());
addEventListener("beforeunload", event => state.saving && event.preventDefault());
addEventListener("focus", () => refresh().then(refreshList).catch(complain));
for (const painter of [paintButtons, keepPlaying, keepPlace]) onUpdate(painter);

const [id, slice, frame] = location.hash.slice(1).split(",").map(Number);
loadList().then(() => openFirst(id, { slice, frame })).then(() => requestJson("unclaimed"))
  .then(({ words }) => words && tell(words, { lasting: true }), complain);
