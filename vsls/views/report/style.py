"""The report's style sheet. A state is a class that sets the colour `--c`."""

STYLE = """
:root{color-scheme:light dark;--page:#f6f7f9;--card:#fff;--text:#1c2330;--soft:#5b6577;--line:#dfe3ea;
--green:#187a42;--red:#c9302c;--blue:#1d66c9;--amber:#96620a;--grey:#687284;--purple:#8a3fc0}
@media(prefers-color-scheme:dark){:root{--page:#11151c;--card:#1a202a;--text:#e4e8ef;--soft:#9aa5b6;--line:#2e3746;
--green:#4cc483;--red:#ff7570;--blue:#66a8ff;--amber:#e3b04b;--grey:#929daf;--purple:#c88df2}}
.done,.ok{--c:var(--green)}.failed,.timeout,.interrupted{--c:var(--red)}.lost{--c:var(--purple)}
.running,.queued{--c:var(--blue)}.blocked,.held,.cancelled,.partial{--c:var(--amber)}.waiting,.skipped{--c:var(--grey)}
*{box-sizing:border-box}
body{margin:0 auto;padding:20px;max-width:1120px;background:var(--page);color:var(--text);
font:14px/1.45 system-ui,-apple-system,"Segoe UI",Roboto,"DejaVu Sans",sans-serif}
header,section{background:var(--card);border:1px solid var(--line);border-radius:10px;padding:16px 20px;
margin-bottom:14px}
h1{font-size:22px;margin:0 0 10px;overflow-wrap:anywhere}h1 .badge{font-size:15px;vertical-align:3px;margin-left:6px}
h2{font-size:15px;margin:0 0 10px}p{margin:8px 0;color:var(--soft)}small,footer,dt,th{color:var(--soft)}
footer{text-align:center;font-size:12px}
dl{display:flex;flex-wrap:wrap;gap:6px 32px;margin:0 0 14px}dt{font-size:12px}dd{margin:0}
i{background:var(--c)}
.badge{display:inline-block;color:var(--c);border:1px solid;border-radius:20px;padding:0 9px;font-size:12px;
font-weight:600;white-space:nowrap}
.meter{display:flex;gap:2px;height:8px}.meter i{min-width:5px;border-radius:4px}header p{margin-bottom:0}
summary{cursor:pointer;padding:5px 0;overflow-wrap:anywhere}
pre{margin:4px 0 8px;padding:10px 12px;background:var(--page);border-left:3px solid var(--red);border-radius:4px;
font-size:12px;white-space:pre-wrap;overflow-wrap:anywhere}
.advice{border-color:var(--blue)}section p{overflow-wrap:anywhere}
.wide{overflow-x:auto}svg{display:block}svg rect{fill:var(--c);fill-opacity:.1;stroke:var(--c);stroke-width:1.5}
svg .ground{fill:var(--card);fill-opacity:1;stroke:none}
svg text{fill:var(--text);font-size:13px}svg .caption{fill:var(--c);font-size:11px}marker path{fill:var(--grey)}
.arrow{fill:none;stroke:var(--grey);stroke-width:1.3;marker-end:url(#head)}.dashed{stroke-dasharray:4 3}
.squares{line-height:0}.squares i{display:inline-block;width:10px;height:10px;margin:1px;border-radius:2px}
.squares .done{opacity:.55}.squares .badge{line-height:1.4;margin:1px;white-space:normal;overflow-wrap:anywhere}
.small i{width:5px;height:5px;margin:0 1px 1px 0;border-radius:0}
.squares hr{border:0;margin:4px}
.timeline{display:grid;grid-template-columns:fit-content(38%) 1fr;gap:3px 12px;font-size:12px}
.timeline b{font-weight:400;overflow-wrap:anywhere}
.timeline div{position:relative;background:var(--page);border-radius:3px}
.timeline i{position:absolute;top:2px;bottom:2px;min-width:2px;border-radius:2px;opacity:.35}
.timeline .critical,.timeline .failed,.timeline .lost{opacity:1;z-index:1}
.timeline .failed:not(.critical),.timeline .lost:not(.critical){opacity:.6}
.timeline .wait{opacity:.7;background:repeating-linear-gradient(135deg,var(--amber) 0 2px,transparent 2px 6px)}
.packed div{min-height:12px}.packed i{min-width:1px;border-radius:0}
.thin div{min-height:3px}.thin i{top:0;bottom:0}
.timeline .axis{display:flex;justify-content:space-between;background:none;color:var(--soft)}
table{width:100%;border-collapse:collapse;table-layout:fixed}th{text-align:left;font-size:12px;font-weight:400}
td,th{padding:4px 8px;overflow-wrap:anywhere}td{border-top:1px solid var(--line)}
.narrow{width:92px}.trend{width:130px}.number{text-align:right;font-variant-numeric:tabular-nums}
.bars{display:flex;align-items:flex-end;gap:2px;height:20px}.bars i{width:8px;border-radius:1px;opacity:.5}
.bars u{width:8px;border-bottom:1px dotted var(--soft)}.bars i:last-child{opacity:1}
@media(max-width:860px){body{padding:8px}header,section{padding:12px}
table,tbody{display:block}tr{display:flex;flex-wrap:wrap;align-items:center;gap:2px 10px;padding:6px 0;
border-top:1px solid var(--line)}tr:first-child,td:empty{display:none}td{border:0;padding:0}
.name,.note{width:100%}.name{font-weight:600}.usual{color:var(--soft)}.usual:before{content:"usually "}
.cpu:before{content:"cpu "}}
"""
