package main

import (
	"bytes"
	"image/color"
	"math"
	"strconv"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// palette is that of Okabe and Ito, which readers with colour blindness can tell apart, less its pale yellow.
var palette = [...]color.NRGBA{
	{0x00, 0x00, 0x00, 0xff}, {0xe6, 0x9f, 0x00, 0xff}, {0x56, 0xb4, 0xe9, 0xff}, {0x00, 0x9e, 0x73, 0xff},
	{0xcc, 0x79, 0xa7, 0xff}, {0x00, 0x72, 0xb2, 0xff}, {0xd5, 0x5e, 0x00, 0xff},
}

// maxCharted is the most strategies that get a look of their own: each colour solid, then dashed.
const maxCharted = 2 * len(palette)

// outline is a mark: a hollow regular polygon, which stays visible when another falls on it.
// The marks of package plot have hairline strokes.
type outline struct {
	corners int
	turn    float64 // of a full circle, from a corner at the top
}

var marks = []outline{{24, 0}, {4, 0.125}, {3, 0}, {4, 0}, {3, 0.5}, {5, 0}}

func (o outline) DrawGlyph(c *draw.Canvas, style draw.GlyphStyle, at vg.Point) {
	var points []vg.Point
	for i := range o.corners + 2 { // one side twice, so that every corner is joined
		sin, cos := math.Sincos(2 * math.Pi * (o.turn + float64(i)/float64(o.corners)))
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

func tick(value float64) plot.Tick {
	return plot.Tick{Value: value, Label: strconv.FormatFloat(value, 'g', 6, 64)}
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
		ticks = append(ticks, tick(n*step))
	}
	return ticks
}

// logTicks marks the powers of ten, and their doubles and fivefolds where there is room.
func logTicks(low, high float64) []plot.Tick {
	multiples := []float64{1, 2, 5}
	if high/low > 1e4 {
		multiples = multiples[:1]
	}
	var ticks []plot.Tick
	for exponent := int(math.Floor(math.Log10(low))); math.Pow10(exponent) <= high; exponent++ {
		for _, multiple := range multiples {
			if value := multiple * math.Pow10(exponent); value >= low && value <= high {
				ticks = append(ticks, tick(value))
			}
		}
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
	axis.Scale, axis.Tick.Marker = plot.LogScale{}, plot.TickerFunc(logTicks)
	axis.Min, axis.Max = low, high
	axis.Label.Text += ", log scale"
}

// legendEntry names one strategy's line or mark.
type legendEntry struct {
	name  string
	thumb plot.Thumbnailer
}

// render draws p as SVG. The legend goes below it, where it can cover no data.
func render(p *plot.Plot, width, height vg.Length, entries []legendEntry) ([]byte, error) {
	const margin, row = 12, 16
	legend := plot.NewLegend()
	legend.TextStyle.Font, legend.Left, legend.Top, legend.XOffs = sans(11), true, true, 40
	legend.Padding = row - legend.TextStyle.Height("M")
	for _, e := range entries {
		legend.Add(e.name, e.thumb)
	}
	below := vg.Length(len(entries) * row)

	svg := vgsvg.New(width, height+below)
	whole := draw.New(svg)
	whole.SetColor(color.White)
	whole.Fill(whole.Path())
	p.Draw(draw.Crop(whole, margin, -margin, below+margin, -margin))
	legend.Draw(draw.Crop(whole, margin, -margin, 0, -height))

	var out bytes.Buffer
	_, err := svg.WriteTo(&out)
	// Arial has the widths of Liberation Sans, for readers who lack that.
	return bytes.ReplaceAll(out.Bytes(), []byte("Liberation Sans"), []byte("Liberation Sans,Arial,sans-serif")), err
}
