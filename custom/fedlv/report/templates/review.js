// Every name and flag goes into the page through textContent, so that it stays text.
const $ = id => document.getElementById(id);
const make = (tag, properties = {}, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const NUMBERS = {
  lv_ml: "Cavity, ml", edv_ml: "EDV, ml", esv_ml: "ESV, ml", ef_percent: "EF, %", mass_g: "Mass, g",
  rv_ml: "RV, ml", rv_edv_ml: "RV EDV, ml", rv_esv_ml: "RV ESV, ml", rv_ef_percent: "RV EF, %",
  heart_rate_bpm: "Rate, /min", co_l_min: "Output, l/min", edv_ml_m2: "EDV, ml/m²", mass_g_m2: "Mass, g/m²",
  wall_max_mm: "Thickest wall, mm",
};
let current, beat, sheet, frame = 0, timer;

for (const study of STUDIES) {
  const ef = study.cells.ef_percent, flags = new Set(study.flags.map(flag => flag.split(":")[0]));
  const className = study.cells.accepted ? "accepted" : study.doubtful ? "doubtful" : "";
  study.button = make("button", { className, onclick: () => openStudy(study) }, study.cells.scan,
    make("small", {}, [...(ef === undefined ? [] : [`EF ${ef.toFixed(0)} %`]), ...flags].join(", ")));
}

function openStudy(study) {
  current?.button.removeAttribute("aria-current");
  [current, beat] = [study, undefined];
  play(false);
  study.button.setAttribute("aria-current", "true");
  study.button.scrollIntoView({ block: "nearest" });
  const cells = study.cells;
  $("name").textContent = cells.scan;
  $("origin").textContent = [cells.patient_id, cells.study_date, cells.series && `series ${cells.series}`, cells.mask_file ?? cells.input_path,
    cells.dropped_slices && `dropped ${cells.dropped_slices}`, cells.accepted && `accepted by ${cells.accepted_by}`].filter(Boolean).join(" · ");
  $("flags").replaceChildren(...[...study.flags, cells.doubts].filter(Boolean).map(flag => make("p", {}, flag)));
  $("numbers").replaceChildren(...Object.entries(NUMBERS).filter(([name]) => name in cells)
    .flatMap(([name, title]) => [make("dt", {}, title), make("dd", {}, cells[name].toFixed(1))]));
  for (const id of ["slices", "bullseye"]) $(id).replaceChildren();
  for (const id of ["curves", "frame", "play", "ed", "es", "moment"]) $(id).hidden = true;
  $("overlay").hidden = Boolean(study.beat) || !study.overlay;
  if (!$("overlay").hidden) $("overlay").src = study.overlay;
  if (study.beat) document.head.append(make("script", { src: study.beat, study, onload() { this.remove(); } }));
}

// Called by the study's own script in review/.
function showStudy(loaded) {
  const study = document.currentScript.study;
  make("img", { src: loaded.sheet, onload() {
    if (study !== current) return;
    [beat, sheet] = [loaded, this];
    $("bullseye").innerHTML = beat.bullseye ?? "";  // drawn by fedlv from numbers alone
    $("slices").replaceChildren(...beat.stored.map((stored, index) => make("figure", {},
      make("canvas", { width: 540, height: Math.round(540 / beat.aspect) }),
      make("figcaption", {},
        make("span", { title: `Slice ${stored} in the mask file` }, `${index + 1}${index ? index + 1 === beat.stored.length ? " apex" : "" : " base"}`)))));
    const frames = beat.contours.length;
    for (const id of ["curves", "frame", "play", "moment"]) $(id).hidden = frames < 2;
    $("ed").hidden = $("es").hidden = !("ed_frame" in study.cells);
    $("frame").max = frames - 1;
    show(study.cells.ed_frame ?? 0);
    play(frames > 2);
  } });
}

function show(wanted) {
  if (!beat || wanted === undefined) return;
  const frames = beat.contours.length, [width, height] = beat.tile, cells = current.cells;
  $("frame").value = frame = (wanted + frames) % frames;
  const phase = frame === cells.ed_frame ? ", ED" : frame === cells.es_frame ? ", ES" : "";
  $("moment").textContent = `frame ${frame}${beat.times ? `, ${beat.times[frame].toFixed(0)} ms` : ""}${phase}`;
  $("slices").querySelectorAll("canvas").forEach((canvas, index) => {
    const pen = canvas.getContext("2d"), tile = frame * beat.stored.length + index;
    pen.setTransform(canvas.width / width / 2, 0, 0, canvas.height / height / 2, 0, 0);  // contours are in half pixels
    pen.drawImage(sheet, tile % beat.across * width, Math.floor(tile / beat.across) * height, width, height, 0, 0, 2 * width, 2 * height);
    Object.assign(pen, { lineWidth: width / 100, lineJoin: "round" });
    if ($("contours").checked) beat.contours[frame][index].forEach((path, structure) => {
      pen.strokeStyle = beat.colours[structure];
      pen.stroke(new Path2D(path));
    });
  });
  if (frames > 1) drawCurves();
}

function drawCurves() {
  const pen = $("curves").getContext("2d"), times = beat.times ?? beat.contours.map((_, index) => index);
  const top = 50 * Math.ceil(Math.max(1, ...beat.curves.flatMap(curve => curve.ml)) / 50);
  const x = time => 90 + 620 * (time - times[0]) / (times.at(-1) - times[0]), y = ml => 335 - 290 * ml / top;
  const line = (points, colour, lineWidth) => {
    Object.assign(pen, { strokeStyle: colour, lineWidth }).stroke(new Path2D(`M${points.flat().join(" ")}`));
  };
  const write = (text, left, down, textAlign, fillStyle = "#566270") => Object.assign(pen, { textAlign, fillStyle }).fillText(text, left, down);
  pen.reset();
  pen.font = "22px system-ui, sans-serif";
  for (const ml of [0, top / 2, top]) {
    line([[90, y(ml)], [710, y(ml)]], "#dde3ea", 2);
    write(`${ml} ml`, 82, y(ml) + 7, "right");
  }
  for (const time of [times[0], times.at(-1)]) write(beat.times ? `${time.toFixed(0)} ms` : `frame ${time}`, x(time), 368, "center");
  line([[x(times[frame]), y(0)], [x(times[frame]), y(top)]], "#566270", 2);
  beat.curves.forEach((curve, index) => {
    line(curve.ml.map((ml, at) => [x(times[at]), y(ml)]), curve.colour, 4);
    write(curve.title, 90 + 200 * index, 26, "left", curve.colour);
  });
}

function play(wanted) {
  clearInterval(timer);
  const frames = beat?.contours.length, step = beat?.times ? (beat.times.at(-1) - beat.times[0]) / (frames - 1) : 1000 / frames;
  timer = wanted && beat ? setInterval(() => show(frame + 1), step) : undefined;
  $("play").textContent = timer ? "Pause" : "Play";
}

function stopAt(wanted) {
  play(false);
  show(wanted);
}

function step(by) {
  const shown = STUDIES.filter(study => !study.button.hidden), next = shown[shown.indexOf(current) + by];
  if (next) openStudy(next);
}

const KEYS = {
  j: () => step(1), k: () => step(-1), " ": () => play(!timer), c: () => $("contours").click(),
  d: () => stopAt(current.cells.ed_frame), s: () => stopAt(current.cells.es_frame),
  ArrowRight: () => stopAt(frame + 1), ArrowLeft: () => stopAt(frame - 1),
};
document.onkeydown = event => {
  if (event.target === $("filter") || event.ctrlKey || event.metaKey || event.altKey || !KEYS[event.key]) return;
  event.preventDefault();
  KEYS[event.key]();
};
Object.entries({ play: KEYS[" "], ed: KEYS.d, es: KEYS.s }).forEach(([id, act]) => $(id).onclick = act);
$("contours").onchange = () => show(frame);
$("frame").oninput = () => stopAt(Number($("frame").value));
$("filter").oninput = () => {
  const wanted = $("filter").value.toLowerCase();
  for (const study of STUDIES) study.button.hidden = ![study.cells.scan, study.cells.patient_id, ...study.flags].join(" ").toLowerCase().includes(wanted);
};
$("list").append(...STUDIES.map(study => study.button));
$("count").textContent = `${STUDIES.length} studies, the most doubtful first; ${STUDIES.filter(each => each.cells.accepted).length} accepted`;
if (STUDIES.length) openStudy(STUDIES[0]);
