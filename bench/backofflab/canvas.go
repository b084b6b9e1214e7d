package main

import (
	"bytes"
	"image/color"
	"math"
	"strconv"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// palette is that of Okabe and Ito, which readers with colour blindness can tell apart, without its pale yellow.
var palette = [...]color.NRGBA{
	{0x00, 0x00, 0x00, 0xff}, {0xe6, 0x9f, 0x00, 0xff}, {0x56, 0xb4, 0xe9, 0xff}, {0x00, 0x9e, 0x73, 0xff},
	{0xcc, 0x79, 0xa7, 0xff}, {0x00, 0x72, 0xb2, 0xff}, {0xd5, 0x5e, 0x00, 0xff},
}

var capacityColor = color.Gray{Y: 0xb8}

// maxCharted is the most strategies that can each have a different line: each colour solid, then dashed.
const maxCharted = 2 * len(palette)

// outline is a mark: a hollow regular polygon, which stays visible when another falls on it.
// The marks of package plot have hairline strokes.
type outline struct {
	corners  int
	rotation float64 // as a share of a full circle, from a corner at the top
}

var marks = []outline{{24, 0}, {4, 0.125}, {3, 0}, {4, 0}, {3, 0.5}, {5, 0}}

func (o outline) DrawGlyph(c *draw.Canvas, style draw.GlyphStyle, at vg.Point) {
	var points []vg.Point
	for i := range o.corners + 2 { // one side twice, so that every corner is joined
		sin, cos := math.Sincos(2 * math.Pi * (o.rotation + float64(i)/float64(o.corners)))
		points = append(points, at.Add(vg.Point{X: vg.Length(sin), Y: vg.Length(cos)}.Scale(style.Radius)))
	}
	c.StrokeLines(draw.LineStyle{Color: style.Color, Width: style.Radius * 0.4}, points)
}

func lineStyle(i int) draw.LineStyle {
	style := draw.LineStyle{Color: palette[i%len(palette)], Width: 1.5}
	if i >= len(palette) {
		style.Dashes = []vg.Length{5, 3}
	}
	return style
}

func markStyle(i int) draw.GlyphStyle {
	return draw.GlyphStyle{Color: palette[i%len(palette)], Radius: 4.5, Shape: marks[i%len(marks)]}
}

func sans(size vg.Length) font.Font {
	return font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
}

func newPlot(x, y string) *plot.Plot {
	p := plot.New()
	p.X.Label.Text, p.Y.Label.Text = x, y
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Label.TextStyle.Font, axis.Tick.Label.Font = sans(11), sans(10)
		axis.Label.Padding, axis.Tick.Marker = 6, plot.TickerFunc(roundTicks)
	}
	p.Title.TextStyle.Font, p.Title.Padding = sans(12), 10
	grid := plotter.NewGrid()
	grid.Horizontal.Color, grid.Vertical.Color = color.Gray{Y: 0xe4}, color.Gray{Y: 0xe4}
	p.Add(grid)
	return p
}

// roundTicks marks up to eight multiples of 1, 2 or 5 times a power of ten.
func roundTicks(low, high float64) []plot.Tick {
	power := math.Pow10(int(math.Floor(math.Log10((high - low) / 7))))
	step := power
	for _, multiple := range []float64{2, 5, 10} {
		if (high-low)/step > 7 {
			step = multiple * power
		}
	}
	var ticks []plot.Tick
	for n := math.Ceil(low / step); n*step <= high; n++ {
		ticks = append(ticks, plot.Tick{Value: n * step, Label: strconv.FormatFloat(n*step, 'g', 9, 64)})
	}
	return ticks
}

// fit sets a linear axis to run from 0 to a little past its data.
func fit(axis *plot.Axis) {
	axis.Min, axis.Max = 0, axis.Max*1.06
	if !(axis.Max > 0) {
		axis.Max = 1
	}
}

// fitLog makes an axis with positive data logarithmic.
func fitLog(axis *plot.Axis, low, high float64) {
	axis.Scale, axis.Tick.Marker = plot.LogScale{}, plot.LogTicks{Prec: -1}
	axis.Min, axis.Max = low, high
	axis.Label.Text += ", log scale"
}

// legendEntry names one strategy's line or mark.
type legendEntry struct {
	name  string
	thumb plot.Thumbnailer
}

// render draws the plots as one SVG, each below the one before. The legend goes last, where it can cover no data.
func render(width, plotHeight vg.Length, entries []legendEntry, plots ...*plot.Plot) []byte {
	const margin, rowHeight = 10, 15
	legend := plot.NewLegend()
	legend.TextStyle.Font, legend.Left, legend.Top = sans(11), true, true
	legend.Padding = rowHeight - legend.TextStyle.Height("M")
	var legendHeight vg.Length
	for _, e := range entries {
		lines := wrap(e.name, legend.TextStyle, width-3*margin-legend.ThumbnailWidth)
		legend.Add(lines[0], e.thumb)
		for _, line := range lines[1:] {
			legend.Add(line)
		}
		legendHeight += vg.Length(len(lines)) * rowHeight
	}

	plotsHeight := vg.Length(len(plots)) * plotHeight
	svg := vgsvg.New(width, plotsHeight+legendHeight+margin)
	whole := draw.New(svg)
	whole.SetColor(color.White)
	whole.Fill(whole.Path())
	var column [][]*plot.Plot
	for _, p := range plots {
		column = append(column, []*plot.Plot{p})
	}
	area := draw.Crop(whole, margin, -margin, legendHeight+2*margin, -margin)
	for i, row := range plot.Align(column, draw.Tiles{Rows: len(plots), Cols: 1, PadY: 2 * margin}, area) {
		plots[i].Draw(row[0])
	}
	legend.Draw(draw.Crop(whole, margin, -margin, 0, -plotsHeight))

	var out bytes.Buffer
	_, _ = svg.WriteTo(&out) // cannot fail on a buffer
	// Arial has the widths of Liberation Sans, for readers who lack that.
	return bytes.ReplaceAll(out.Bytes(), []byte("Liberation Sans"), []byte("Liberation Sans,Arial,sans-serif"))
}

// wrap breaks text after commas, into lines that fit the width.
func wrap(text string, style draw.TextStyle, width vg.Length) []string {
	parts := strings.SplitAfter(text, ", ")
	lines := []string{parts[0]}
	for _, part := range parts[1:] {
		last := &lines[len(lines)-1]
		if style.Width(*last+part) <= width {
			*last += part
		} else {
			lines = append(lines, part)
		}
	}
	return lines
}
