// The sheet of keys, and a study's history.
import { $, make } from "./dom.js";
import { figure, when } from "./panel.js";
import { complain, requestJson, save } from "./server.js";
import { state } from "./state.js";

const KEY_NAMES = { ArrowUp: "↑", ArrowDown: "↓", ArrowLeft: "←", ArrowRight: "→", " ": "Space", Escape: "Esc" };
const POINTER = [
  ["Wheel", "Through the slices"], ["Ctrl+wheel", "Zoom"], ["Shift+wheel", "The tool's reach"],
  ["Shift+drag", "Pan, as does the middle button"], ["Right drag", "Set the window"],
];

export const keyName = key => key.replace(/^[A-Z]$/, letter => `Shift+${letter.toLowerCase()}`).replace(/Arrow\w+|Escape| /, name => KEY_NAMES[name]);

function show(title, ...content) {
  $("dialog").querySelector("h2").textContent = title;
  $("dialog").lastChild.replaceChildren(...content);
  $("dialog").showModal();
}

export function showKeys(groups) {
  const section = (title, rows) => make("section", {}, make("h3", {}, title), ...rows.map(([key, words]) => make("p", {}, make("kbd", {}, key), words)));
  const sections = Object.entries(groups).map(([title, commands]) => section(title, Object.values(commands).map(each => [keyName(each.keys[0]), each.words])));
  show("Keys", make("div", { className: "keys" }, ...sections, section("Pointer", POINTER)));
}

export async function showHistory() {
  const { id, name } = state.study, versions = await requestJson(`studies/${id}/history`).catch(complain);
  if (!versions || state.study?.id !== id) return;
  const columns = state.study.shape[0] > 1 ? { edv_ml: "EDV", esv_ml: "ESV", ef_percent: "EF", mass_g: "Mass" } : { lv_ml: "Cavity", mass_g: "Mass" };
  const rows = versions.map(({ number, change, reader, time, cells, decisions, whole }, age) => {
    const onclick = () => [$("dialog").close(), save({ kind: "restore", number })];
    const said = decisions.map(each => make("div", { className: "quiet" },
      `${each.accepted ? "Accepted" : "Withdrawn"} by ${each.reader}, ${when(each.time)}${each.reason && `: ${each.reason}`}`));
    return make("tr", {}, ...[[number], [change, ...said], [reader], [when(time)], ...Object.keys(columns).map(column => [figure(cells[column])]),
      [age ? make("button", { onclick, disabled: !whole }, number ? "Go back to this" : "Go back to the model's") : "Present"],
    ].map(content => make("td", {}, ...content)));
  });
  const titles = ["Version", "Change", "Reader", "Time", ...Object.values(columns), ""];
  show(`History of ${name}`, make("table", {}, make("tr", { className: "quiet" }, ...titles.map(title => make("th", {}, title))), ...rows));
}
