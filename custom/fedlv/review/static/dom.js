// Small helpers for the page. Names and flags only ever go in as text nodes, so they stay text.
export const $ = id => document.getElementById(id);
export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** A cleared pen that draws in CSS pixels at the screen's full resolution, and the canvas's size in them. */
export function penOf(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas, ratio = devicePixelRatio;
  const size = { width: Math.round(width * ratio), height: Math.round(height * ratio) };
  if (canvas.width !== size.width || canvas.height !== size.height) Object.assign(canvas, size);
  const pen = canvas.getContext("2d");
  pen.reset();
  pen.scale(ratio, ratio);
  return [Object.assign(pen, { lineJoin: "round", font: "11px system-ui, sans-serif", imageSmoothingQuality: "high" }), width, height];
}

export function line(pen, points, strokeStyle, lineWidth = 1, dash = []) {
  Object.assign(pen, { strokeStyle, lineWidth }).setLineDash(dash);
  pen.beginPath();
  for (const point of points) pen.lineTo(...point);
  pen.stroke();
}

export function dot(pen, [x, y], fillStyle, radius) {
  Object.assign(pen, { fillStyle }).beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fill();
}

export function write(pen, text, [x, y], fillStyle, textAlign = "left") {
  Object.assign(pen, { fillStyle, textAlign }).fillText(text, x, y);
}

/** A canvas of grey values, of which `levelAt(index)` gives each from 0 to 255. */
export function greyPicture(width, height, levelAt) {
  const picture = new ImageData(width, height), bytes = picture.data;
  for (let at = 0; at < width * height; at++) {
    bytes[4 * at] = bytes[4 * at + 1] = bytes[4 * at + 2] = levelAt(at);
    bytes[4 * at + 3] = 255;
  }
  const canvas = make("canvas", { width, height });
  canvas.getContext("2d").putImageData(picture, 0, 0);
  return canvas;
}

let fading;
/** Tell the reader something, for a while or, if `lasting`, until the next message. No text takes it away. */
export function tell(text = "", { lasting = false } = {}) {
  clearTimeout(fading);
  Object.assign($("message"), { textContent: text, hidden: !text });
  if (text && !lasting) fading = setTimeout(tell, 3000 + 40 * text.length);
}
