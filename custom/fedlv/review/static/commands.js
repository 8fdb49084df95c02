// Everything that a key or a button does. The sheet of keys and the buttons' tips are made from this table.
import { $, clamp, tell } from "./dom.js";
import { showHistory, showKeys } from "./dialogs.js";
import { openNextWaiting, step, toggleWaiting } from "./list.js";
import { viewCount } from "./long-axis.js";
import { goTo } from "./panel.js";
import { grown, mapRings, shifted } from "./rings.js";
import { save } from "./server.js";
import {
  chosenNames, chosenVentricle, editableRings, frameCount, isDropped, phases, sliceCount, sliceIndex, sliceNumber, state, update,
} from "./state.js";
import { cancel, finishSketch, isSketching, stepSlice, takeBackPoint, zoomBy } from "./tools.js";

const GROW_PIXELS = 0.75, TIME_TO_LOOK_MS = 1500;
const frameAfter = by => (state.frame + by + frameCount()) % frameCount();
const stopAt = frame => frame !== undefined && update({ frame, playing: false });
const toggle = name => ({ run: () => update({ [name]: !state[name] }), isOn: () => state[name] });
const tool = name => ({ run: () => update({ tool: name, overview: false, hidden: false }), isOn: () => state.tool === name });
const phase = name => ({ run: () => stopAt(phases()[name]), isOn: () => phases()[name] === state.frame });
const adjust = (name, by, limit) => () => update({ [name]: clamp(state[name] + by, -limit, limit) });
const hasRings = () => Object.keys(editableRings()).length > 0;

function edit(change) {
  update({ playing: false });
  return save(change);
}

/** Change the chosen contours as they are when the changes before this one have been saved. */
function reshape(change) {
  const names = chosenNames();
  if (state.saving < 4) edit(({ frame, slice }) => ({ kind: "draw", rings: mapRings(editableRings(frame, slice, names), change) }));
}

const shift = (x, y) => () => reshape(ring => shifted(ring, [x, state.study.mirrored ? -y : y]));

function copy(slices, frames) {
  const number = () => sliceNumber(state.slice) + slices;
  return {
    run: () => edit({ kind: "copy", structures: chosenNames(), source: [frameAfter(frames), sliceIndex(number())] }),
    can: () => number() >= 1 && number() <= sliceCount() && (!frames || frameCount() > 1),
  };
}

function drop(ventricle, everyFrame = false) {
  return {
    run: () => edit(({ frame, slice }) => ({ kind: isDropped(ventricle, frame, slice) ? "keep" : "drop", ventricle, every_frame: everyFrame })),
    isOn: () => isDropped(ventricle),
  };
}

async function accept() {
  // The click that brings a tab to the front must not accept a version that arrives with it.
  if (performance.now() - state.swappedAt < TIME_TO_LOOK_MS) return;
  if (await save({ kind: "accept" }) && !state.opening) openNextWaiting();
}

function nextDoubt() {
  const places = state.study.concerns.filter(each => "slice" in each);
  const at = places.findLastIndex(each => each.slice === state.slice && each.frame === state.frame);
  if (places.length) goTo(places[(at + 1) % places.length]);
  else tell("No doubt of this study has a place to go to.");
}

/** By group: each command's keys and words, and `run`. `can` and `isOn` are for its button. */
export const COMMANDS = {
  Studies: {
    accept: { keys: ["a"], words: "Accept, and go to the next", run: accept, can: () => Boolean(state.pixels[state.frame]) },
    withdraw: { keys: ["u"], words: "Withdraw the acceptance", run: () => save({ kind: "withdraw" }), can: () => state.study.accepted },
    next: { keys: ["j"], words: "Next study", run: () => step(1), always: true },
    previous: { keys: ["k"], words: "Previous study", run: () => step(-1), always: true },
    nextWaiting: { keys: ["J"], words: "Next that is not accepted", run: openNextWaiting, always: true },
    waiting: { keys: ["i"], words: "List only those not accepted", run: toggleWaiting, always: true },
    find: { keys: ["/"], words: "Filter the list", run: () => $("filter").select(), always: true },
    history: { keys: ["v"], words: "Versions and decisions", run: showHistory },
    help: { keys: ["?"], words: "These keys", run: () => showKeys(COMMANDS), always: true },
  },
  "Slices and frames": {
    basal: { keys: ["ArrowUp"], words: "Towards the base", run: () => stepSlice(-1), repeats: true },
    apical: { keys: ["ArrowDown"], words: "Towards the apex", run: () => stepSlice(1), repeats: true },
    earlier: { keys: ["ArrowLeft"], words: "Earlier frame", run: () => stopAt(frameAfter(-1)), repeats: true },
    later: { keys: ["ArrowRight"], words: "Later frame", run: () => stopAt(frameAfter(1)), repeats: true },
    ED: { keys: ["d"], words: "Go to ED", ...phase("ED") },
    ES: { keys: ["s"], words: "Go to ES", ...phase("ES") },
    play: { keys: [" "], words: "Play the beat", ...toggle("playing") },
    doubt: { keys: ["w"], words: "Go to the next doubt", run: nextDoubt },
  },
  "What counts": {
    "drop-lv": { keys: ["x"], words: "Drop or keep the LV on this slice and frame", ...drop("lv") },
    "drop-rv": { keys: ["r"], words: "Drop or keep the RV on this slice and frame", ...drop("rv") },
    dropAllLv: { keys: ["X"], words: "The LV, in every frame", ...drop("lv", true) },
    dropAllRv: { keys: ["R"], words: "The RV, in every frame", ...drop("rv", true) },
    setED: { keys: ["D"], words: "Make this frame the chosen ventricle's ED", run: () => edit({ kind: "ED", ventricle: chosenVentricle() }) },
    setES: { keys: ["S"], words: "Make it that ventricle's ES", run: () => edit({ kind: "ES", ventricle: chosenVentricle() }) },
    findPhases: { keys: ["F"], words: "Find its ED and ES again", run: () => edit({ kind: "find", ventricle: chosenVentricle() }) },
  },
  Tools: {
    pull: { keys: ["p"], words: "Pull a contour", ...tool("pull") },
    nudge: { keys: ["n"], words: "Nudge it with a circle", ...tool("nudge") },
    move: { keys: ["m"], words: "Move it", ...tool("move") },
    draw: { keys: ["e"], words: "Draw it afresh", ...tool("draw") },
    smaller: { keys: ["["], words: "Less reach", run: () => update({ radius: Math.max(2, state.radius / 1.25) }), repeats: true },
    larger: { keys: ["]"], words: "More reach", run: () => update({ radius: Math.min(40, state.radius * 1.25) }), repeats: true },
    close: { keys: ["Enter"], words: "Close the drawn points", run: finishSketch, can: isSketching },
    cancel: { keys: ["Escape"], words: "Give up the stroke", run: () => [cancel(), tell()], whileDragging: true },
  },
  "The chosen contour": {
    erase: {
      keys: ["Delete", "Backspace"], words: "Erase it", can: () => isSketching() || hasRings(),
      run: () => isSketching() ? takeBackPoint() : edit({ kind: "draw", rings: Object.fromEntries(chosenNames().map(name => [name, []])) }),
    },
    model: { keys: ["o"], words: "Go back to the model's on this slice", run: () => edit({ kind: "model", structures: chosenNames() }) },
    grow: { keys: ["."], words: "Grow it", run: () => reshape(ring => grown(ring, GROW_PIXELS)), can: hasRings },
    shrink: { keys: [","], words: "Shrink it", run: () => reshape(ring => grown(ring, -GROW_PIXELS)), can: hasRings },
    up: { keys: ["Shift+ArrowUp"], words: "Move it up", run: shift(0, -1), can: hasRings, repeats: true },
    down: { keys: ["Shift+ArrowDown"], words: "Move it down", run: shift(0, 1), can: hasRings, repeats: true },
    left: { keys: ["Shift+ArrowLeft"], words: "Move it left", run: shift(-1, 0), can: hasRings, repeats: true },
    right: { keys: ["Shift+ArrowRight"], words: "Move it right", run: shift(1, 0), can: hasRings, repeats: true },
    fromBasal: { keys: ["Alt+ArrowUp"], words: "Copy it from the more basal slice", ...copy(-1, 0) },
    fromApical: { keys: ["Alt+ArrowDown"], words: "Copy it from the more apical slice", ...copy(1, 0) },
    fromEarlier: { keys: ["Alt+ArrowLeft"], words: "Copy it from the frame before", ...copy(0, -1) },
    fromLater: { keys: ["Alt+ArrowRight"], words: "Copy it from the frame after", ...copy(0, 1) },
    undo: { keys: ["z", "Ctrl+z"], words: "Undo", run: () => edit({ kind: "undo" }), can: () => state.study.canUndo || state.saving },
    redo: { keys: ["y", "Ctrl+y", "Ctrl+Z"], words: "Redo", run: () => edit({ kind: "redo" }), can: () => state.study.canRedo || state.saving },
  },
  View: {
    zoomIn: { keys: ["+", "="], words: "Zoom in", run: () => zoomBy(1.25), repeats: true },
    zoomOut: { keys: ["-"], words: "Zoom out", run: () => zoomBy(0.8), repeats: true },
    brighter: { keys: ["b"], words: "Brighter", run: adjust("brightness", 0.05, 1), repeats: true },
    darker: { keys: ["B"], words: "Darker", run: adjust("brightness", -0.05, 1), repeats: true },
    harder: { keys: ["t"], words: "More contrast", run: adjust("contrast", 0.2, 3), repeats: true },
    softer: { keys: ["T"], words: "Less contrast", run: adjust("contrast", -0.2, 3), repeats: true },
    reset: { keys: ["f"], words: "Fit the heart, with the first window", run: () => update({ zoom: 1, pan: [0, 0], brightness: 0, contrast: 0 }) },
    hide: { keys: ["h"], words: "Hide the contours", ...toggle("hidden") },
    compare: { keys: ["c"], words: "Show the model's contours too, dotted", ...toggle("compare") },
    overview: { keys: ["g"], words: "All slices at once", ...toggle("overview") },
    view: { keys: ["l"], words: "Next long-axis view", run: () => update({ view: (state.view + 1) % viewCount() }) },
  },
};

/** From one ventricle's ED or ES, go on to that of the contour's ventricle. */
function chooseContour(structure) {
  const before = Object.entries(phases()).find(([, frame]) => frame === state.frame)?.[0];
  update({ structure });
  if (before && !state.playing) stopAt(phases()[before]);
}

/** Add the commands that choose a contour, since the structures are the server's to say. */
export function addContours(structures) {
  const choices = [{ name: null, title: "all contours" }, ...structures].map(({ name, title }, number) => [`contour-${name ?? "all"}`, {
    keys: [`${number}`], words: `Choose ${name ? "the " : ""}${title}`, run: () => chooseContour(name), isOn: () => state.structure === name,
  }]);
  COMMANDS.Tools = { ...Object.fromEntries(choices), ...COMMANDS.Tools };
}
