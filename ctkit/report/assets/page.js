"use strict";

// A click sorts up, a second down, and a third restores the order. Empty cells always come last.
for (const table of document.querySelectorAll("table.sortable")) {
  const body = table.tBodies[0];
  const original = [...body.rows];
  const headers = [...table.tHead.rows[0].cells];
  const words = new Intl.Collator("en", { numeric: true });

  const sorted = (column, sign) => {
    const numeric = headers[column].classList.contains("number");
    const key = (row) => {
      const { textContent, dataset } = row.cells[column];
      if (!numeric) return textContent || null;
      return "value" in dataset ? Number(dataset.value.replace("inf", "Infinity")) : null;
    };
    return [...original].sort((first, second) => {
      const [a, b] = [key(first), key(second)];
      if (a === null || b === null) return (a === null) - (b === null);
      return sign * (numeric ? (a > b) - (a < b) : words.compare(a, b));
    });
  };

  headers.forEach((header, column) => header.addEventListener("click", () => {
    const order = { null: "ascending", ascending: "descending" }[header.getAttribute("aria-sort")];
    for (const other of headers) other.removeAttribute("aria-sort");
    if (order) header.setAttribute("aria-sort", order);
    table.classList.toggle("resorted", Boolean(order));
    body.append(...(order ? sorted(column, order === "ascending" ? 1 : -1) : original));
  }));
}

for (const figure of document.querySelectorAll("figure.chart")) {
  figure.querySelector(".save").addEventListener("click", () => {
    const svg = new XMLSerializer().serializeToString(figure.querySelector("svg"));
    const link = document.createElement("a");
    link.href = `data:image/svg+xml;charset=utf-8,${encodeURIComponent(svg)}`;
    link.download = `${figure.dataset.name}.svg`;
    link.click();
  });
}
