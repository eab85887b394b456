package starter

import "github.com/firebreak-ci/firebreak/images"

// makefiles is in the order that make looks for them.
var makefiles = []string{"GNUmakefile", "makefile", "Makefile"}

func (j *Job) forMake(p *project, _ tools) error {
	j.Image, j.test = images.Default, []string{"make"}
	makefile := p.read(p.first(makefiles...))
	for _, target := range []string{"test", "check", "tests"} {
		if matches(`(?m)^([^\s:#=]+ +)*`+target+`( +[^\s:#=]+)* *::?([^:=]|$)`, makefile) {
			if capture(`(?m)^([\w/-][\w./-]*) *:(?:[^:=]|$)`, makefile) == target {
				j.test = nil // it is the default goal
			}
			j.test = append(j.test, "make "+target)
			return nil
		}
	}
	j.note("The Makefile has no test or check target, so the job only builds.")
	return nil
}
