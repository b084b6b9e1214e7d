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
func page(e *experiment) ([]byte, error) {
	var failure error
	// inline trusts a chart as HTML, since vgsvg escapes all the text in it.
	inline := func(svg []byte, err error) template.HTML {
		failure = cmp.Or(failure, err)
		_, element, _ := bytes.Cut(svg, []byte("<svg"))
		return template.HTML("<svg" + string(element))
	}
	rows := table(e)
	view := pageView{
		Name: e.scenario.name, About: e.scenario.about, Command: "backofflab " + e.flagText(), TableNote: tableNote,
		Headings: rows[0], Rows: rows[1:], Notes: e.notes(), Verdict: e.verdict,
	}
	for _, s := range e.strategies {
		view.Command += " --strategy " + shellQuote(s.text)
	}
	if e.best {
		view.Settings, failure = e.bestSettings()
	}
	if e.scenario.isBackend || isAdaptive(e.settings) {
		view.Charts = append(view.Charts, figure{"Concurrency", inline(limitChart(e))})
	}
	if !e.scenario.isBackend {
		view.Charts = append(view.Charts, figure{"Results and their cost", inline(tradeOffChart(e))})
	}
	view.Charts = append(view.Charts, figure{"Over time, as the mean of all trials", inline(loadChart(e))})
	for i, r := range e.results {
		chart := inline(delayChart(i, *r.settings.Backoff, policyOf(stage.Settings{Attempts: cmp.Or(r.settings.Attempts, defaultAttempts)}).MaxAttempts))
		view.Delays = append(view.Delays, figure{r.label, chart})
	}
	var out bytes.Buffer
	err := pageTemplate.Execute(&out, view)
	return out.Bytes(), cmp.Or(failure, err)
}
