package main

import (
	"bytes"
	"cmp"
	_ "embed"
	"html/template"
)

//go:embed page.html
var pageSource string

var pageTemplate = template.Must(template.New("page").Parse(pageSource))

type figure struct {
	Caption string
	SVG     template.HTML
}

// page returns one HTML page, which needs no other file and runs no script.
func page(s *settings, results []result) ([]byte, error) {
	var failure error
	// inline trusts a chart as HTML, since vgsvg escapes all the text in it.
	inline := func(svg []byte, err error) template.HTML {
		failure = cmp.Or(failure, err)
		_, element, _ := bytes.Cut(svg, []byte("<svg"))
		return template.HTML("<svg" + string(element))
	}
	rows := table(results)
	view := struct {
		Name, About, Command, Note string
		Headings                   []string
		Rows                       [][]string
		Load, TradeOff             template.HTML
		Delays                     []figure
	}{
		Name: s.scenario.name, About: s.scenario.about, Command: "backofflab " + s.String(), Note: tableNote,
		Headings: rows[0], Rows: rows[1:], Load: inline(loadChart(results)), TradeOff: inline(tradeOffChart(s, results)),
	}
	for i, r := range results {
		view.Command += " --strategy '" + r.text + "'"
		view.Delays = append(view.Delays, figure{r.backoff.String(), inline(delayChart(i, r.backoff, s.policy.MaxAttempts))})
	}
	var out bytes.Buffer
	err := pageTemplate.Execute(&out, view)
	return out.Bytes(), cmp.Or(failure, err)
}
