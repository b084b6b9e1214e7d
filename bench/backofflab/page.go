package main

import (
	"bytes"
	"cmp"
	_ "embed"
	"html/template"

	"github.com/retrypipe/retrypipe/stage"
)

//go:embed page.html
var pageSource string

var pageTemplate = template.Must(template.New("page").Parse(pageSource))

type figure struct {
	Caption string
	SVG     template.HTML
}

// newFigure trusts a chart as HTML, since vgsvg escapes all the text in it.
func newFigure(caption string, svg []byte) figure {
	_, element, _ := bytes.Cut(svg, []byte("<svg"))
	return figure{caption, template.HTML("<svg" + string(element))}
}

// pageView is what the template shows.
type pageView struct {
	Name, About, Command, TableNote string
	Headings                        []string
	Rows                            [][]string
	Notes                           []string
	Verdict, Settings               string
	Charts, Delays                  []figure
}

// page returns one HTML page, which needs no other file and runs no script.
func page(e *experiment) []byte {
	rows := table(e)
	view := pageView{
		Name: e.scenario.name, About: e.scenario.about, Command: "backofflab " + e.flagText(), TableNote: tableNote,
		Headings: rows[0], Rows: rows[1:], Notes: e.notes(), Verdict: e.verdict, Settings: e.advice,
	}
	for _, s := range e.strategies {
		view.Command += " --strategy " + shellQuote(s.text)
	}
	if e.scenario.isBackend || isAdaptive(e.settings) {
		view.Charts = append(view.Charts, newFigure("Concurrency", limitChart(e)))
	}
	if !e.scenario.isBackend {
		view.Charts = append(view.Charts, newFigure("Results and their cost", tradeOffChart(e)))
	}
	view.Charts = append(view.Charts, newFigure("Over time, as the mean of all trials", loadChart(e)))
	for i, r := range e.results {
		attempts := policyOf(stage.Settings{Attempts: cmp.Or(r.settings.Attempts, defaultAttempts)}).MaxAttempts
		view.Delays = append(view.Delays, newFigure(r.label, delayChart(i, *r.settings.Backoff, attempts)))
	}
	var out bytes.Buffer
	if err := pageTemplate.Execute(&out, view); err != nil {
		panic(err) // the template and the view are both written in this program
	}
	return out.Bytes()
}
