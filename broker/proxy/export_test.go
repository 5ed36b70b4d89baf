package proxy

import "time"

// The limits that tests go past.
const (
	MaxInstances   = maxInstances
	MaxRecords     = maxRecords
	MaxProduceBody = maxProduceBody
	MaxOtherBody   = maxOtherBody
	MinLanes       = minLanes
)

// Age makes every instance and lane seem to have been idle for that much longer.
func (p *Proxy) Age(by time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, in := range p.instances {
		in.used = in.used.Add(-by)
	}
	p.lanes.mu.Lock()
	defer p.lanes.mu.Unlock()
	for _, l := range p.lanes.idle {
		l.used = l.used.Add(-by)
	}
}

// Busy counts the instances that have a request.
func (p *Proxy) Busy() (count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, in := range p.instances {
		count += min(1, in.users)
	}
	return count
}

// TakeMemory waits for all of it.
func (p *Proxy) TakeMemory() (release func()) {
	_ = p.memory.Acquire(p.life, p.opts.Memory)
	return func() { p.memory.Release(p.opts.Memory) }
}
