package main

import (
	"io"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
)

const barWidth = 50

// progress is a bar. It draws nothing unless its output is a terminal.
type progress struct {
	out    io.Writer
	labels func() []decor.Decorator
	bars   *mpb.Progress
	bar    *mpb.Bar
}

// newProgress is for bytes.
func newProgress(out io.Writer) *progress {
	return &progress{out: out, labels: func() []decor.Decorator {
		return []decor.Decorator{decor.CountersKibiByte("% .1f of % .1f"), decor.AverageSpeed(decor.SizeB1024(0), "  % .1f")}
	}}
}

// newCounter is for other things.
func newCounter(out io.Writer, things string) *progress {
	return &progress{out: out, labels: func() []decor.Decorator { return []decor.Decorator{decor.CountersNoUnit("%d of %d " + things)} }}
}

func (p *progress) set(done, total int64) {
	if p.bar == nil {
		p.bars = mpb.New(mpb.WithOutput(p.out), mpb.WithWidth(barWidth))
		p.bar = p.bars.AddBar(0, mpb.PrependDecorators(decor.Percentage(decor.WCSyncSpaceR)), mpb.AppendDecorators(p.labels()...))
	}
	p.bar.SetTotal(total, false)
	p.bar.SetCurrent(done)
}

// close removes the bar. Another set starts a new one.
func (p *progress) close() {
	if p.bar != nil {
		p.bar.Abort(true)
		p.bars.Wait()
		p.bar = nil
	}
}
