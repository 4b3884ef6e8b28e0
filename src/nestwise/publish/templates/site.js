// What every page of the book needs beyond its theme. staging.py adds it, so an edition needs no copy of it.
(() => {
  // From disk, a browser ignores `download` and shows a text file. A page there may not fetch the file either,
  // but it may run a script, so downloads.py writes each such file as a script too.
  window.nestwiseSave = (name, text) => {
    const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
    Object.assign(document.createElement("a"), { href, download: name }).click();
  };
  addEventListener("click", (event) => {
    const link = event.target.closest("a[download]");
    const parts = link?.href.match(/^(file:.*)\/downloads\/(.*\.(?:ipynb|md|tex))$/);
    if (!parts) return;
    event.preventDefault();
    document.head.append(Object.assign(document.createElement("script"), { src: `${parts[1]}/from-disk/${parts[2]}.js` }));
  });

  // A line may break after a formula, which would leave its comma or full stop to start the next line.
  addEventListener("DOMContentLoaded", () => {
    for (const formula of document.querySelectorAll("span.math")) {
      const mark = formula.nextSibling;
      if (!/^[.,:;?)]/.test(mark?.data ?? "")) continue;
      mark.splitText(1);
      const pair = Object.assign(document.createElement("span"), { style: "white-space: nowrap" });
      formula.before(pair);
      pair.append(formula, mark);
    }
  });

  // A figure fits the page, however dense. A click shows it at its own size or larger, over the page.
  function enlarge(figure) {
    const large = Object.assign(new Image(), { src: figure.src, alt: figure.alt, className: "nw-figure" });
    large.style.width = `max(${figure.getAttribute("width") ?? 0}px, min(100%, 1500px))`;
    const box = Object.assign(document.createElement("dialog"), { className: "nw-large", onclick: () => box.close() });
    box.addEventListener("close", () => box.remove());
    box.append(Object.assign(document.createElement("button"), { textContent: "Close" }), large);
    figure.closest("article").append(box);
    box.showModal();
  }
  addEventListener("DOMContentLoaded", () => {
    for (const figure of document.querySelectorAll("article img.nw-figure")) {
      const button = Object.assign(document.createElement("button"), { className: "nw-enlarge", textContent: "Enlarge" });
      button.onclick = figure.onclick = () => enlarge(figure);
      (figure.closest("picture") ?? figure).after(button);
    }
  });

  // On a phone the contents are a drawer, which would stay over the section that was chosen.
  addEventListener("click", (event) => event.target.closest("a[href]")?.closest("dialog")?.close(), true);
})();
