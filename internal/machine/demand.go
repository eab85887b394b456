package machine

import "slices"

// demandWindow is how many of the latest jobs choose the shapes that are kept ready.
const demandWindow = 32

// demand is the plans of the latest jobs, the oldest first.
type demand []plan

// note adds a job. Earlier ones of its shape count for what that shape stands for now, so a new image or program takes the place of the old at once.
func (d *demand) note(p plan) {
	for i := range *d {
		earlier := (*d)[i].Shape
		if earlier.Program != "" && p.Program != "" {
			earlier.Program = p.Program
		}
		if earlier == p.Shape {
			(*d)[i] = p
		}
	}
	*d = append((*d)[max(len(*d)+1-demandWindow, 0):], p)
}

// share divides n places in proportion to demand. Of two plans with an equal claim, the one that was seen first wins.
func (d demand) share(n int) []plan {
	type party struct {
		plan
		jobs, places int
	}
	var parties []*party
	for _, p := range d {
		i := slices.IndexFunc(parties, func(other *party) bool { return other.key == p.key })
		if i < 0 {
			i, parties = len(parties), append(parties, &party{plan: p})
		}
		parties[i].jobs++
	}
	var shares []plan
	for len(parties) > 0 && len(shares) < n {
		next := slices.MaxFunc(parties, func(a, b *party) int { return a.jobs*(2*b.places+1) - b.jobs*(2*a.places+1) })
		next.places++
		shares = append(shares, next.plan)
	}
	return shares
}
