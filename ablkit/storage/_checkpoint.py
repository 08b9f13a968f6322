class Checkpoint:
    def __init__(self,p,e,pr,seeds): self.seeds=seeds
    def restore(self,r): pass
    def write(self,r): pass
