// What is written about the open study: its numbers beside the model's, its phases, and its doubts.
import { $, make } from "./dom.js";
import { save } from "./server.js";
import { frameCount, isDropped, onUpdate, sliceCount, sliceNumber, state, update, ventricles } from "./state.js";

const QUANTITIES = { ml: ["volume", "ml"], edv_ml: ["EDV", "ml"], esv_ml: ["ESV", "ml"], ef_percent: ["EF", "%"], mass_g: ["mass", "g"] };
const HINTS = {
  pull: "Drag a contour to reshape it. Drag elsewhere to pan.",
  nudge: "Press beside a contour, and push it with the circle.",
  move: "Drag to move the chosen contour, or all of them.",
  draw: "Drag around the structure, or click points and press Enter.",
};
const WINDOW = ["brightness", "contrast"];
let shown = null, phaseButtons = [];

export const figure = value => value == null ? "–" : value.toFixed(1);
export const when = time => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const goTo = ({ slice, frame }) => update({ slice, frame, playing: false, overview: false });

function numberRows({ cells, modelCells }) {
  return ventricles().flatMap(({ name }, isFurther) => Object.entries(QUANTITIES)
    .map(([quantity, words]) => [isFurther || quantity === "ml" ? `${name}_${quantity}` : quantity, ...words])
    .filter(([column]) => cells[column] != null || modelCells[column] != null)
    .map(([column, title, unit], row) => {
      const [now, model] = [cells[column], modelCells[column]], change = now == null || model == null ? 0 : figure(now) - figure(model);
      return make("tr", { className: row ? "" : "first" },
        make("th", {}, `${name.toUpperCase()} ${title} `, make("small", {}, unit)),
        make("td", { id: column }, figure(now)), make("td", {}, figure(model)),
        make("td", {}, Math.abs(change) < 0.05 ? "" : `${change > 0 ? "+" : "−"}${figure(Math.abs(change))}`));
    }));
}

function phaseRows() {
  phaseButtons = [];
  return ventricles().flatMap(({ name: ventricle, colour }) => {
    const swatch = make("span", { className: "swatch" }), title = ventricle.toUpperCase();
    swatch.style.color = colour;
    const buttons = ["ED", "ES"].map(kind => {
      const frame = state.study.cycles[ventricle]?.[kind];
      const go = make("button", { title: `Go to the ${title}'s ${kind}`, disabled: frame === undefined, onclick: () => update({ frame, playing: false }) }, `${kind} ${frame ?? "–"}`);
      const set = make("button", { id: `${ventricle}-${kind}`, title: `Make the frame that is shown the ${title}'s ${kind}`, onclick: () => save({ kind, ventricle }) }, "Set");
      phaseButtons.push({ go, set, frame });
      return make("span", { className: "group" }, go, set);
    });
    const find = make("button", { title: `Take the ${title}'s fullest and emptiest frames`, onclick: () => save({ kind: "find", ventricle }) }, "Find");
    return [make("span", {}, swatch, title), ...buttons, find];
  });
}

function concernRows({ concerns, unread }) {
  const barred = make("div", { className: "barred" }, `A correction was not read, so this study cannot be accepted. ${unread}`,
    make("button", { onclick: () => save({ kind: "set aside" }) }, "Move the file to earlier/"));
  const rows = concerns.map(each => "slice" in each
    ? make("button", { onclick: () => goTo(each) }, each.words,
      make("small", {}, `Go to slice ${sliceNumber(each.slice)}${frameCount() > 1 ? `, frame ${each.frame}` : ""} →`))
    : make("p", {}, each.words));
  if (unread) rows.unshift(barred);
  return rows.length ? rows : [make("p", { className: "clear" }, "Nothing is flagged. Look at the base all the same.")];
}

function describe(study) {
  const { cells } = study;
  document.title = `${study.name} · fedlv review`;
  $("name").textContent = study.name;
  $("about").textContent = $("about").title = [cells.patient_id, cells.study_date, cells.series && `series ${cells.series}`].filter(Boolean).join(" · ");
  $("numbers").replaceChildren(make("thead", {}, make("tr", {}, ...["", "Now", "Model", ""].map(title => make("th", {}, title)))), make("tbody", {}, ...numberRows(study)));
  $("phases").replaceChildren(...phaseRows());
  $("concerns").replaceChildren(...concernRows(study));
  $("wall").hidden = cells.wall_max_mm == null && !study.bullseye;
  $("wall").firstChild.textContent = `Wall at ED${cells.wall_max_mm == null ? "" : `, at most ${figure(cells.wall_max_mm)} mm`}`;
  $("bullseye").replaceChildren(...(study.bullseye ? [make("img", { alt: "Thickness of the 16 segments, mm", src: `data:image/svg+xml,${encodeURIComponent(study.bullseye)}` })] : []));
}

function placeInWords() {
  const { study, frame, slice } = state;
  const phases = ["ED", "ES"].flatMap(phase => {
    const own = ventricles().filter(({ name }) => study.cycles[name]?.[phase] === frame).map(({ name }) => name.toUpperCase());
    return own.length ? [own.length === Object.keys(study.cycles).length ? phase : `${own.join(" ")} ${phase}`] : [];
  });
  return [
    `Slice ${sliceNumber(slice)} of ${sliceCount()}`, frameCount() > 1 && `frame ${frame}`, ...phases,
    study.cycles.lv && !phases.length && !state.playing && "not ED or ES",
    ...ventricles().filter(({ name }) => isDropped(name)).map(({ name }) => `${name.toUpperCase()} dropped`),
    study.interpolated.includes(slice) && "interpolated",
  ].filter(Boolean).join(" · ");
}

function status({ accepted, cells, version }) {
  if (state.saving) return ["Saving…", ""];
  if (state.opening) return ["Opening…", ""];
  if (state.failed) return ["Last change not saved", "bad"];
  return accepted ? [`✓ Accepted by ${cells.accepted_by}, ${when(cells.accepted_at)}`, "good"] : [version ? "Saved" : "The model's mask", ""];
}

function paint() {
  const { study } = state;
  document.body.classList.toggle("empty", !study);
  if (!study) return void ($("name").textContent = $("about").textContent = $("saved").textContent = "");
  if (shown !== study) describe(shown = study);
  $("place").textContent = placeInWords();
  $("hint").textContent = state.pixels[state.frame] ? HINTS[state.tool] : $("message").hidden ? "Loading the images…" : "";
  [$("saved").textContent, $("saved").className] = status(study);
  for (const { go, set, frame } of phaseButtons) go.ariaPressed = set.disabled = frame === state.frame;
  for (const name of WINDOW) $(name).value = state[name];
}

for (const name of WINDOW) {
  $(name).oninput = () => update({ [name]: Number($(name).value) });
  $(name).onpointerup = () => $(name).blur();  // the arrow keys are the slices' and frames' again
}
onUpdate(paint);
