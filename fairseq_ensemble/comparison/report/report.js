const FEWEST_ROWS_TO_FILTER = 6;
const COPIED_MILLISECONDS = 2000;

function sortBy(table, header) {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  const text = (row) => row.cells[header.cellIndex].textContent.trim();
  const isNumeric = header.cellIndex > 0 && !header.classList.contains("text");
  const number = (row) => parseFloat(text(row).replace("<", ""));
  const order = (a, b) => (isNumeric ? number(a) - number(b) : text(a).localeCompare(text(b), [], { numeric: true }));
  // Empty cells stay last in either direction.
  table.tBodies[0].append(...[...table.tBodies[0].rows].sort((a, b) => !text(a) - !text(b) || sign * order(a, b)));
  for (const other of header.parentElement.cells) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  table.classList.add("sorted");
}

function addFilter(table) {
  const input = Object.assign(document.createElement("input"), { type: "search", placeholder: "Filter rows", autocomplete: "off" });
  input.ariaLabel = input.placeholder;
  const note = Object.assign(document.createElement("p"), { className: "aside", role: "status" });
  const filter = () => {
    const wanted = input.value.trim().toLowerCase();
    for (const row of table.tBodies[0].rows) {
      row.hidden = ![...row.cells].some((cell) => cell.textContent.toLowerCase().includes(wanted));
    }
    note.textContent = table.querySelector("tbody tr:not([hidden])") ? "" : `No row has "${input.value.trim()}".`;
  };
  input.addEventListener("input", filter);
  table.parentElement.before(input);
  table.parentElement.after(note);
}

for (const table of document.querySelectorAll("table.sortable")) {
  for (const header of table.tHead.rows[0].cells) {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    button.addEventListener("click", () => sortBy(table, header));
    header.append(button);
  }
  if (table.tBodies[0].rows.length >= FEWEST_ROWS_TO_FILTER) addFilter(table);
}

for (const button of document.querySelectorAll("button.copy")) {
  const label = button.textContent;
  button.addEventListener("click", async () => {
    const command = button.previousElementSibling;
    getSelection().selectAllChildren(command);
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = label), COPIED_MILLISECONDS);
  });
}
