// The inverse of `pack` in viewer.py.
async function unpack({ step, data }) {
  const packed = Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const n = bytes.length / 4;
  return Float32Array.from({ length: n }, (_, i) => {
    const folded = bytes[i] | (bytes[n + i] << 8) | (bytes[2 * n + i] << 16) | (bytes[3 * n + i] << 24);
    return step * ((folded >>> 1) ^ -(folded & 1));
  });
}

function paint(canvas, width, values, low, high, colors) {
  Object.assign(canvas, { width, height: values.length / width });
  const picture = new ImageData(canvas.width, canvas.height);
  values.forEach((value, i) => {
    const color = colors[Math.max(0, Math.min(255, Math.floor((256 * (value - low)) / (high - low))))];
    for (let channel = 0; channel < 3; channel++) picture.data[4 * i + channel] = color[channel];
    picture.data[4 * i + 3] = 255;
  });
  canvas.getContext("2d").putImageData(picture, 0, 0);
}

function startViewer(viewer) {
  const all = (selector) => [...viewer.querySelectorAll(selector)];
  const data = JSON.parse(viewer.querySelector("script").textContent);
  const form = viewer.querySelector("form");
  const inputs = form.elements;
  const [buttons, selects, canvases] = [all(".cases button"), all("select"), all(".frame canvas")];
  const greys = Array.from({ length: 256 }, (_, i) => [i, i, i]);
  const ramp = greys.map((_, i) => i);
  const { factor, shift, unit } = data.shown;
  const words = (value, from = 0) => String(Number((factor * value + from).toPrecision(from ? 4 : 3))).replace("-", "−");
  let chosen = data.cases[data.first];
  let centre = [0.5, 0.5];
  let shown = []; // the values of each canvas: truth, two results, two differences
  let loads = 0;

  async function load() {
    const ticket = ++loads;
    viewer.setAttribute("aria-busy", "true");
    const results = selects.map((select) => chosen.results[select.selectedIndex]);
    const [truth, ...errors] = await Promise.all(
      [chosen.truth, ...results.map((result) => result.error)].map((image) => image && unpack(image)));
    if (ticket !== loads) return;
    shown = [truth, ...errors.map((error) => error && error.map((e, i) => e + truth[i])), ...errors];
    all(".score").forEach((title, i) => { title.textContent = results[i].text; });
    buttons.forEach((button, i) => button.setAttribute("aria-pressed", data.cases[i] === chosen));
    draw();
    move();
    viewer.setAttribute("aria-busy", "false");
  }

  function draw() {
    const span = data.window[1] - data.window[0];
    const level = data.window[0] + inputs.level.value * span;
    const half = (span * 2 ** inputs.width.value) / 2;
    const reach = data.reach * 2 ** inputs.reach.value;
    const scales = [[level - half, level + half, greys], [-reach, reach, data.colors]];
    shown.forEach((values, i) => {
      canvases[i].hidden = !values;
      if (values) paint(canvases[i], chosen.side, values, ...scales[i < 3 ? 0 : 1]);
    });
    all(".scale canvas").forEach((bar, i) => paint(bar, 256, ramp, 0, 256, scales[i][2]));
    inputs.window.value = `${words(level - half, shift)} to ${words(level + half, shift)} ${unit}`;
    inputs.differences.value = `${words(-reach)} to ${words(reach)} ${unit}`;
  }

  function move() {
    const zoom = 2 ** inputs.zoom.value;
    centre = centre.map((c) => Math.max(0.5 / zoom, Math.min(1 - 0.5 / zoom, c)));
    const [x, y] = centre.map((c) => 100 * (0.5 - c));
    // Enlarged pixels stay square. Shrunk ones are averaged, or streaks would alias.
    const enlarged = zoom * canvases[0].clientWidth * devicePixelRatio >= 1.5 * chosen.side;
    for (const { style } of canvases) {
      style.transform = `scale(${zoom}) translate(${x}%, ${y}%)`;
      style.imageRendering = enlarged ? "pixelated" : "auto";
    }
    viewer.classList.toggle("zoomed", zoom > 1);
  }

  canvases.forEach((canvas, i) => {
    const place = (event) => {
      const box = canvas.getBoundingClientRect();
      return [(event.clientX - box.x) / box.width, (event.clientY - box.y) / box.height];
    };
    const zoomAt = (event, steps) => {
      const before = 2 ** inputs.zoom.value;
      const point = place(event);
      inputs.zoom.value = inputs.zoom.valueAsNumber + steps;
      centre = centre.map((c, axis) => point[axis] + ((c - point[axis]) * before) / 2 ** inputs.zoom.value);
      move();
    };
    let held = null;
    canvas.onpointerdown = (event) => { held = place(event); canvas.setPointerCapture(event.pointerId); };
    canvas.onlostpointercapture = () => { held = null; };
    canvas.onpointermove = (event) => {
      const point = place(event);
      if (held) {
        centre = centre.map((c, axis) => c + held[axis] - point[axis]);
        return move();
      }
      const [column, row] = point.map((p) => Math.max(0, Math.min(chosen.side - 1, Math.floor(p * chosen.side))));
      if (shown[i]) inputs.readout.value = `[${row}, ${column}] ${words(shown[i][row * chosen.side + column], i < 3 ? shift : 0)} ${unit}`;
    };
    canvas.onpointerleave = () => { inputs.readout.value = ""; };
    canvas.ondblclick = (event) => zoomAt(event, event.shiftKey ? -1 : 1);
    canvas.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return; // the plain wheel scrolls the page
      event.preventDefault();
      zoomAt(event, -0.25 * Math.sign(event.deltaY));
    }, { passive: false });
  });

  buttons.forEach((button, i) => { button.onclick = () => { chosen = data.cases[i]; load(); }; });
  for (const select of selects) select.onchange = load;
  form.oninput = (event) => (event.target === inputs.zoom ? move() : draw());
  form.onreset = () => setTimeout(() => { draw(); move(); }); // the values change after the event
  load();
}

document.querySelectorAll(".viewer").forEach(startViewer);
