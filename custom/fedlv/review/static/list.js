// The folder's studies, the most doubtful first. No edit changes their order.
import { $, make, tell } from "./dom.js";
import { openStudy, request, requestJson } from "./server.js";
import { onUpdate, state, update } from "./state.js";

let studies = [], failures = [], current = null, noted = null;
const matches = study => [study.name, study.patient, study.cause, ...study.doubts ?? []].join(" ").toLowerCase().includes($("filter").value.trim().toLowerCase());

function describe(study) {
  const { button, accepted, doubts, ef, edited } = study;
  const words = [ef != null && `EF ${ef.toFixed(0)} %`, edited && "edited", ...doubts].filter(Boolean).join(", ");
  Object.assign(button, { className: accepted ? "accepted" : doubts.length ? "doubtful" : "", title: `${study.name}\n${words}` });
  button.replaceChildren(make("span", {}, study.name), make("small", {}, words));
}

function filter() {
  for (const study of [...studies, ...failures]) study.button.hidden = !matches(study) || ($("waiting").checked && study.accepted && study !== current);
  const accepted = studies.filter(study => study.accepted).length;
  $("count").textContent = `${accepted} of ${studies.length} accepted${failures.length ? `, ${failures.length} unreadable` : ""}`;
  Object.assign($("progress"), { max: studies.length || 1, value: accepted });
}

/** Take up what has changed elsewhere. A button that is as it was stays, as it may be under a click. */
export async function refreshList() {
  const listed = await requestJson("studies"), byId = new Map(studies.map(study => [study.id, study]));
  if (listed.studies.length !== studies.length) return loadList();
  for (const now of listed.studies) {
    const study = byId.get(now.id);
    if (study !== current && Object.keys(now).some(key => `${now[key]}` !== `${study[key]}`)) describe(Object.assign(study, now));
  }
  filter();
}

export async function loadList() {
  const listed = await requestJson("studies"), before = current?.id;
  ({ studies, failures } = listed);
  $("folder").textContent = listed.folder;
  for (const study of studies) describe(Object.assign(study, { button: make("button", { tabIndex: -1, onclick: () => open(study) }) }));
  for (const failure of failures) {
    const onclick = () => tell(`${failure.name}: ${failure.cause}`);
    failure.button = make("button", { className: "failed", onclick }, make("span", {}, failure.name), make("small", {}, failure.cause));
  }
  const buttons = document.createDocumentFragment();
  for (const { button } of [...studies, ...failures]) buttons.append(button);
  $("list").replaceChildren(buttons);
  mark(studies.find(study => study.id === before));
}

function mark(study) {
  if (current) current.button.ariaCurrent = false;
  if ((current = study)) current.button.ariaCurrent = true;
  filter();
}

/** The next study that is not accepted, going round from the open one. */
function nextWaiting() {
  const at = studies.indexOf(current);
  return [...studies.slice(at + 1), ...studies.slice(0, Math.max(0, at))].find(study => !study.accepted && matches(study));
}

async function open(study, place) {
  mark(study);
  study.button.scrollIntoView({ block: "nearest" });
  await openStudy(study.id, place);
  // The server then has the next study's images in memory.
  if (current === study && nextWaiting()) request(`studies/${nextWaiting().id}/pixels/0`).catch(() => {});
}

export function openFirst(id, place) {
  const study = studies.find(each => each.id === id) ?? nextWaiting() ?? studies[0];
  if (study) return open(study, study.id === id ? place : {});
  tell("This folder has no studies with a mask yet.", { lasting: true });
  update();
}

export function step(by) {
  const shown = studies.filter(study => !study.button.hidden || study === current), next = shown[shown.indexOf(current) + by];
  if (next) open(next);
}

export function openNextWaiting() {
  const next = nextWaiting();
  if (next) open(next);
  else tell(`No other study${$("filter").value ? " that the filter shows" : ""} waits to be accepted.`);
}

export function toggleWaiting() {
  $("waiting").click();
}

$("filter").oninput = $("waiting").onchange = filter;
$("filter").onkeydown = event => {
  if (!["Enter", "Escape"].includes(event.key)) return;
  $("filter").blur();
  const first = studies.find(study => !study.button.hidden);
  if (event.key === "Enter" && first) open(first);
};

onUpdate(() => {
  if (!state.study || noted === state.study) return;
  const { id, accepted, doubts, ef, edited } = noted = state.study, study = studies.find(each => each.id === id);
  if (study) describe(Object.assign(study, { accepted, doubts, ef, edited }));
  filter();
});
