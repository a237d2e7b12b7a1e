# Makes Kbuild ask the oracle only once whether it takes an option, where it would ask in each run of make.
# A copy lies at the top of a tree, where make reads it before any other makefile.
include $(KBISECT_SOURCE)/scripts/Makefile.compiler
$(eval kbisect-try-run = $(value try-run))

kbisect-answers := $(file <.kbisect-answers)
kbisect-recall = $(firstword $(foreach answer,y n,$(if $(findstring <$(1)>$(answer),$(kbisect-answers)),$(answer))))
kbisect-keep = $(file >>.kbisect-answers,<$(1)>$(2))$(2)
kbisect-ask = $(call kbisect-keep,$(1),$(call kbisect-try-run,$(1),y,n))

# The result goes through the shell, as it does in Kbuild's own definition.
override try-run = $(shell echo "$(if $(filter y,$(or $(kbisect-recall),$(kbisect-ask))),$(2),$(3))")
