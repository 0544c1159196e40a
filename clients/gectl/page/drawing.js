// What the page's sections share: the data, units, tables, legends, and canvases that zoom in time.
"use strict";
const $ = id => document.getElementById(id);
const plan = JSON.parse($("data").textContent), {summary} = plan;
const [BLUE, GREEN, VIOLET, TEAL, OLIVE, ORANGE, RED, BROWN, GREY, EMPTY] = [
  "#3b74c4", "#3fa372", "#8a68bd", "#3aa6b5", "#a3a832", "#e8962e", "#c8524f", "#9c6238", "#98a3b0", "#f3f5f8"];

function scaled(value, base, units) {
  let unit = 0;
  for (; value >= base && unit < units.length - 1; unit++) value /= base;
  return `${+value.toFixed(2)} ${units[unit]}`;
}
const size = bytes => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const time = ns => scaled(ns, 1000, ["ns", "µs", "ms", "s"]);
const count = number => number.toLocaleString("en", {maximumFractionDigits: number < 100 ? 2 : 0});
const percent = share => `${(100 * share).toFixed(1)}%`;

// Names reach the page only through textContent.
function add(parent, tag, text = "") {
  return Object.assign(parent.appendChild(document.createElement(tag)), {textContent: text});
}

function fill(table, header, rows) {
  table.replaceChildren();
  return [header, ...rows].map((cells, index) => {
    const row = add(table, "tr");
    for (const cell of cells) add(row, index ? "td" : "th", cell);
    return row;
  }).slice(1);
}

// A figure is a name and a value. One that is false is left out.
function showFigures(list, figures) {
  list.replaceChildren();
  for (const [name, value] of figures.filter(Boolean)) {
    const figure = add(list, "div");
    add(figure, "dt", name);
    add(figure, "dd", value);
  }
}

function showLegend(list, entries) {
  list.replaceChildren();
  for (const [text, colour] of entries) {
    const item = add(list, "li");
    add(item, "i").style.background = colour;
    item.append(text);
  }
}

// Canvases on one time line. A box has `from` and `to` in nanoseconds, and `y` and `h` as shares of
// its canvas. Each layer has a `canvas`, and functions that give its `boxes` and `describe` one.
class TimeView {
  constructor(axis, layers) {
    Object.assign(this, {axis, layers});
    for (let i = 0; i < 5; i++) add(axis, "span");
    for (const layer of layers) this.listen(layer);
    addEventListener("resize", () => this.show(this.from, this.to));
  }

  reset(end, timed) {
    Object.assign(this, {end, timed}).show(0, end);
  }

  show(from, to) {
    const span = Math.min(Math.max(to - from, 100), this.end);
    this.from = Math.min(Math.max(from, 0), this.end - span);
    this.to = this.from + span;
    this.drawing ||= requestAnimationFrame(() => {
      this.drawing = false;
      for (const layer of this.layers) this.paint(layer);
      [...this.axis.children].forEach((tick, i) => tick.textContent = this.timed ? time(this.at(i / 4)) : "");
    });
  }

  at(share) {
    return this.from + (this.to - this.from) * share;
  }

  // Boxes are painted at their true widths, so that many thin ones blend into their mean colour.
  paint({canvas, boxes}) {
    const width = canvas.width = canvas.clientWidth * devicePixelRatio;
    const height = canvas.height = canvas.clientHeight * devicePixelRatio;
    const pen = canvas.getContext("2d"), scale = width / (this.to - this.from);
    pen.globalCompositeOperation = "lighter";
    for (const box of boxes()) {
      if (box.to < this.from || box.from > this.to) continue;
      const x = Math.max(0, (box.from - this.from) * scale), w = Math.min(width, (box.to - this.from) * scale) - x;
      const h = box.h * height;
      pen.fillStyle = box.colour;
      pen.fillRect(x, box.y * height, w > 5 ? w - 0.7 : w, h > 5 ? h - 0.7 : h);
    }
  }

  listen({canvas, boxes, describe}) {
    const at = event => this.at(event.offsetX / canvas.clientWidth), tip = $("tip");
    canvas.addEventListener("wheel", event => {
      event.preventDefault();
      const centre = at(event), factor = event.deltaY > 0 ? 1.4 : 1 / 1.4;
      this.show(centre + (this.from - centre) * factor, centre + (this.to - centre) * factor);
    }, {passive: false});
    canvas.ondblclick = () => this.show(0, this.end);
    canvas.onpointerleave = () => tip.hidden = true;
    canvas.onpointermove = event => {
      const shift = (this.to - this.from) * event.movementX / canvas.clientWidth;
      if (event.buttons) this.show(this.from - shift, this.to - shift);
      const x = at(event), y = event.offsetY / canvas.clientHeight;
      const box = boxes().find(b => b.from <= x && x <= b.to && b.y <= y && y <= b.y + b.h);
      Object.assign(tip, {hidden: !box, textContent: box ? describe(box) : ""});
      const left = Math.max(0, Math.min(event.clientX + 12, innerWidth - 440));
      Object.assign(tip.style, {left: `${left}px`, top: `${event.clientY + 16}px`});
    };
  }
}
