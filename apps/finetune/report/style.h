// The style sheet of report.html.
#pragma once

#include <string_view>

namespace finetune {

inline constexpr std::string_view report_style = R"css(
:root { color-scheme: light dark; --page: #f5f7fa; --card: #fff; --ink: #1b2430; --soft: #5c6878;
  --rule: #e2e7ee; --main: #1769c4; --other: #d9730d; --before: #8893a2; }
@media (prefers-color-scheme: dark) {
  :root { --page: #12161c; --card: #1b212a; --ink: #e6ebf2; --soft: #9aa6b6;
    --rule: #2e3743; --main: #62abff; --other: #f5a353; --before: #7c8898; }
}
* { box-sizing: border-box; }
body { margin: 0 auto; padding: 28px 20px; max-width: 1160px; background: var(--page);
  color: var(--ink); font: 14px/1.45 Inter, system-ui, sans-serif; }
h1 { margin: 0; font-size: 24px; overflow-wrap: anywhere; }
h2 { margin: 0 0 4px; font-size: 15px; }
header p { margin: 4px 0 0; color: var(--soft); }
.row { display: flex; flex-wrap: wrap; gap: 14px; margin: 14px 0 0; }
.row > * { flex: 1 1 300px; min-width: 0; margin: 0; padding: 14px 16px; background: var(--card);
  border: 1px solid var(--rule); border-radius: 8px; }
.row.wide > :first-child { flex: 2 1 614px; }
dl.row > * { flex-basis: 150px; }
dt, th, figcaption, .legend { color: var(--soft); font-size: 12px; font-weight: normal; }
dd { margin: 0; font-size: 24px; font-weight: 600; }
.legend { display: flex; flex-wrap: wrap; gap: 0 14px; margin: 0 0 6px; min-height: 1.45em; }
.legend i { display: inline-block; width: 9px; height: 9px; margin-right: 5px; border-radius: 50%;
  background: currentColor; }
figcaption { margin-top: 6px; }
svg { display: block; width: 100%; }
text { fill: var(--soft); font-size: 11px; }
polyline { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round; }
circle { fill: currentColor; stroke: var(--card); }
.grid { stroke: var(--rule); }
.event { stroke: var(--before); stroke-dasharray: 3 3; }
.marker text { fill: var(--ink); font-weight: 600; }
.main, .faint { color: var(--main); }
.other { color: var(--other); }
.before, .ideal { color: var(--before); }
.faint polyline { stroke-width: 1; opacity: .25; }
.ideal polyline { stroke-width: 1; stroke-dasharray: 3 3; }
.scroll { max-height: 350px; overflow: auto; }
table { width: 100%; border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: 6px 12px 6px 0; border-bottom: 1px solid var(--rule); text-align: left; }
th { position: sticky; top: 0; background: var(--card); }
td { overflow-wrap: anywhere; unicode-bidi: isolate; }
.number { text-align: right; white-space: nowrap; }
.number + :not(.number) { padding-left: 10px; }
)css";

}  // namespace finetune
