"use strict";
// Users' text arrives as JSON, and goes into the page only as text nodes.
const names = JSON.parse(document.getElementById("names").textContent);

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function showTip(event) {
  const tip = document.getElementById("tip");
  const { row, name } = event.target.dataset ?? {};
  tip.textContent = name ?? names[row] ?? "";
  tip.hidden = !tip.textContent;
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 12, innerWidth - Math.min(300, innerWidth) - 4))}px`;
  tip.style.top = `${event.clientY + 16}px`;
}

function findGroups(input) {
  const rows = [...input.parentElement.querySelectorAll("tbody tr")];
  const filter = () => {
    const wanted = input.value.toLowerCase();
    for (const row of rows) row.hidden = ![...row.cells].slice(0, 3).some((cell) => cell.textContent.toLowerCase().includes(wanted));
  };
  input.addEventListener("input", filter);
  input.closest("section").querySelector(".tiles").addEventListener("click", (event) => {
    input.value = event.target.dataset.name ?? "";
    filter();
  });
}

function drawAxes(svg, data, across, up, { width, height }) {
  const muted = { fill: "#667085", "text-anchor": "middle" };
  for (const [share, text] of data.ticks[up]) {
    const y = height * (1 - share);
    add(svg, "line", { x1: 0, x2: width, y1: y, y2: y, stroke: "#e7eaf0" });
    add(svg, "text", { ...muted, x: -20, y: y + 4, "text-anchor": "end" }, text);
  }
  for (const [share, text] of data.ticks[across]) {
    add(svg, "line", { x1: width * share, x2: width * share, y1: 0, y2: height, stroke: "#e7eaf0" });
    add(svg, "text", { ...muted, x: width * share, y: height + 29 }, text);
  }
  add(svg, "text", { ...muted, x: width / 2, y: height + 46 }, data.titles[across]);
  add(svg, "text", { ...muted, x: -44, y: -28, "text-anchor": "start" }, data.titles[up]);
}

// Each line runs to the rim, so that its number covers no point.
function drawFeatures(svg, caption, data, across, up, { width, height }) {
  const length = (feature) => Math.hypot(data.loadings[across][feature], data.loadings[up][feature]);
  const strongest = [...data.features.keys()].filter(length).sort((a, b) => length(b) - length(a));
  const [x, y] = [(width * data.origin[across]) / 1000, height * (1 - data.origin[up] / 1000)];
  const badges = [];
  strongest.slice(0, data.arrows).forEach((feature, place) => {
    const dx = (data.loadings[across][feature] / data.spans[across]) * width;
    const dy = (-data.loadings[up][feature] / data.spans[up]) * height;
    const toSide = (dx > 0 ? width + 9 - x : x + 9) / Math.abs(dx);
    const toEnd = (dy > 0 ? height + 9 - y : y + 9) / Math.abs(dy);
    const reach = Math.min(toSide, toEnd);
    const rim = [x + dx * reach, y + dy * reach];
    add(svg, "line", { x1: x, y1: y, x2: rim[0], y2: rim[1], stroke: "#b4bcc9" });
    const shifts = [0, 6, -6, 12, -12, 18, -18, 27, -27, 36, -36, 45, -45, 54, -54];
    const spots = shifts.map((shift) => (toSide < toEnd ? [rim[0], rim[1] + shift] : [rim[0] + shift, rim[1]]));
    badges.push(spots.find(([a, b]) => badges.every(([c, d]) => Math.hypot(a - c, b - d) >= 16)) ?? rim);
    const key = add(caption, "span");
    add(key, "b", {}, place + 1);
    key.append(data.features[feature]);
  });
  badges.forEach(([cx, cy], place) => {
    add(svg, "circle", { cx, cy, r: 8, class: "badge" });
    add(svg, "text", { x: cx, y: cy + 4, "text-anchor": "middle", class: "number" }, place + 1);
  });
}

// A name is written only where it covers no point and no other name. Gives the number that found no room.
function drawNames(svg, data, points, { width }) {
  const taken = points.map(([x, y]) => ({ x: x - 4, y: y - 4, width: 8, height: 8 }));
  const meets = (a, b) => a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
  return data.pointNames.filter((name, point) => {
    const text = add(svg, "text", { class: "name" }, name);
    const size = text.getComputedTextLength();
    const [x, y] = points[point];
    const corners = [[6, -5], [-6 - size, -5], [-size / 2, -15], [-size / 2, 5], [4, -14], [4, 4], [-4 - size, -14], [-4 - size, 4]];
    const boxes = corners.map(([dx, dy]) => ({ x: x + dx, y: y + dy, width: size, height: 10 }));
    const box = boxes.find((own) => own.x >= 0 && own.x + size <= width && !taken.some((other) => meets(own, other)));
    if (!box) {
      text.remove();
      return true;
    }
    taken.push(box);
    text.setAttribute("x", box.x);
    text.setAttribute("y", box.y + 8);
    return false;
  }).length;
}

function drawScores(figure, data) {
  const [svg, caption] = [figure.querySelector("svg"), figure.querySelector("figcaption")];
  const [across, up] = [...figure.querySelectorAll("select")].map((select) => select.selectedIndex);
  const size = svg.getBoundingClientRect();
  svg.replaceChildren();
  caption.replaceChildren();
  drawAxes(svg, data, across, up, size);
  drawFeatures(svg, caption, data, across, up, size);

  const flagged = new Set(data.flagged);
  let beyond = 0;
  const points = data.rows.map((row, point) => {
    const places = [data.places[across][point], data.places[up][point]];
    const [a, b] = places.map((place) => Math.min(Math.max(place, 0), 1000));
    const [x, y] = [(size.width * a) / 1000, size.height * (1 - b / 1000)];
    const look = { fill: data.colours[data.levels[point]], "data-row": row, class: flagged.has(point) ? "flagged" : "" };
    if (a === places[0] && b === places[1]) {
      add(svg, "circle", { ...look, cx: x, cy: y, r: data.rows.length > 500 ? 2.5 : 4, "fill-opacity": 0.8 });
    } else {
      add(svg, "path", { ...look, d: `M${x} ${y - 7}l7 7-7 7-7-7z` });
      beyond += 1;
    }
    return [x, y];
  });
  if (flagged.size) {
    const key = add(caption, "span");
    add(key, "i", { class: "ring" });
    key.append("flagged");
  }
  if (beyond) add(caption, "span", {}, `◆ ${beyond} beyond the axes, drawn at their edge`);
  const unnamed = drawNames(svg, data, points, size);
  if (unnamed) add(caption, "span", {}, `${unnamed} names find no room: point at a row for its name`);
}

document.addEventListener("pointerover", showTip);
document.addEventListener("scroll", () => (document.getElementById("tip").hidden = true), true);
document.querySelectorAll("input[type=search]").forEach(findGroups);
for (const figure of document.querySelectorAll("figure.scores")) {
  const data = JSON.parse(figure.querySelector("script").textContent);
  const draw = () => drawScores(figure, data);
  draw();
  figure.addEventListener("change", draw);
  addEventListener("resize", draw);
}
