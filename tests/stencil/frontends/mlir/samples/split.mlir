// Two regions joined by a combine with both kinds of extra result, and a store that skips cells.
!grid = !stencil.field<[-3,7]x[2,7]xf32>
!cells = !stencil.temp<?x?xf32>
!result = !stencil.result<f32>
func.func @split(%in: !grid, %both: !grid, %low: !grid, %high: !grid) {
  %cells = stencil.load %in : !grid -> !cells
  %left:2 = stencil.apply(%a = %cells : !cells) -> (!cells, !cells) {
    %east = stencil.access %a[3, 0] : !cells
    %north = stencil.access %a[0, 1] : !cells
    stencil.return %east, %north : f32, f32
  }
  %right:2 = stencil.apply(%a = %cells : !cells) -> (!cells, !cells) {
    %west = stencil.access %a[-3, 0] : !cells
    %limit = arith.constant 1.5 : f32
    %large = arith.cmpf ogt, %west, %limit : f32
    %maybe = scf.if %large -> (!result) {
      %minus = arith.negf %west : f32
      %some = stencil.store_result %minus : !result
      scf.yield %some : !result
    } else {
      %none = stencil.store_result : !result
      scf.yield %none : !result
    }
    stencil.return %west, %maybe : f32, !result
  }
  %c:3 = stencil.combine 0 at 1 lower = (%left#0 : !cells) upper = (%right#0 : !cells)
      lowerext = %left#1 : !cells upperext = %right#1 : !cells : !cells, !cells, !cells
  stencil.store %c#0 to %both(<[-3, 2], [7, 6]>) : !cells to !grid
  stencil.store %c#1 to %low(<[-3, 2], [7, 6]>) : !cells to !grid
  stencil.store %c#2 to %high(<[-3, 2], [7, 6]>) : !cells to !grid
  func.return
}
