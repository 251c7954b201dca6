// A click on a heading sorts the QC table. Missing values go last either way.
for (const heading of document.querySelectorAll("#qc th")) {
  heading.addEventListener("click", () => {
    const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    const body = heading.closest("table").tBodies[0];
    const text = (row) => row.cells[heading.cellIndex].textContent.trim();
    const words = new Intl.Collator("en", { numeric: true }).compare;
    const compare = heading.classList.contains("number") ? (a, b) => a - b : words;
    const rows = [...body.rows].map((row) => [text(row), row]);
    rows.sort(([a], [b]) => (a === "–") - (b === "–") || direction * compare(a, b) || 0);
    body.replaceChildren(...rows.map(([, row]) => row));
  });
}
