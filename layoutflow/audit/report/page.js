// In Airflow the page is a frame of the same origin, and follows the theme chosen there.
const airflowRoot = window.frameElement?.ownerDocument.documentElement;
const systemDark = matchMedia("(prefers-color-scheme: dark)");
const charts = [...document.querySelectorAll("[data-figure]")];

function template() {
  const style = getComputedStyle(document.documentElement);
  const line = style.getPropertyValue("--line");
  const axis = { gridcolor: line, zerolinecolor: line, fixedrange: true, automargin: true, title: { standoff: 6 } };
  return {
    layout: {
      font: { family: style.fontFamily, size: 11, color: style.getPropertyValue("--muted") },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      margin: { t: 20, r: 8, b: 24, l: 8 },
      showlegend: false,
      xaxis: axis,
      yaxis: axis,
    },
  };
}

async function draw() {
  const dark = airflowRoot ? airflowRoot.classList.contains("dark") : systemDark.matches;
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  for (const chart of charts) {
    const { data, layout } = JSON.parse(chart.dataset.figure);
    await Plotly.react(chart, data, { ...layout, template: template() }, { displayModeBar: false, responsive: true });
    // One chart at a time, so that a page of many tables scrolls while the rest are drawn.
    await new Promise((resume) => setTimeout(resume));
  }
  document.body.dataset.drawn = "true";
}

systemDark.addEventListener("change", draw);
if (airflowRoot) new MutationObserver(draw).observe(airflowRoot, { attributeFilter: ["class"] });
draw();
